// Phi-3 and Phi-4 (Abdin and others, 2024), whose files hold the projections of one input as one tensor.
#include "nn/models/decoder.hpp"

namespace gputrain::nn {
namespace {

HubFormat phi3_format() {
  HubFormat hub = decoder_format(
      "phi3", "Phi3",
      {"sliding_window", "partial_rotary_factor", "original_max_position_embeddings", "resid_pdrop"});
  hub.defaults = {{"original_max_position_embeddings", "4096"}, {"pad_token_id", "32000"}};
  hub.supported.erase("partial_rotary_factor");
  hub.has_unused_code = true;
  hub.tokenizer_class = "GPT2Tokenizer";  // llama.cpp's converter recognises Phi-4 by it.
  return hub;
}

Layer read_phi3(LayerOptions& options) {
  options.allow(phi3_format().keys);
  Decoder phi = Decoder::read(
      options,
      {.vocabulary = 32'064, .intermediate_size = 8192, .context = 4096, .width = 3072, .eps = 1e-5});
  phi.attention.window = read_window(options);
  phi.attention.rotary->turned_part = options.number("partial_rotary_factor", {0, 1, true}, 1);
  options.integer("original_max_position_embeddings", {2, 1e9}, 4096);  // Reading it keeps it for an export.
  phi.joins_projections = true;
  phi.residual_dropout = options.number("resid_pdrop", rate_range, 0);
  return phi.build(options);
}

const Registration phi3_registration([] { model_table().add("phi3", {read_phi3, phi3_format()}); });

}  // namespace
}  // namespace gputrain::nn
