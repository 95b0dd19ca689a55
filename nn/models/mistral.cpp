// Mistral (Jiang and others, 2023), whose attention may have a sliding window.
#include "nn/models/decoder.hpp"

namespace gputrain::nn {
namespace {

HubFormat mistral_format() {
  HubFormat hub = decoder_format("mistral", "Mistral", {"sliding_window"});
  hub.defaults["sliding_window"] = "4096";
  hub.supported["layer_types"] = "[]";
  return hub;
}

// Unlike in transformers, there is no window by default, as in the later models of the family.
Layer read_mistral(LayerOptions& options) {
  options.allow(mistral_format().keys);
  Decoder model = Decoder::read(
      options, {.vocabulary = 32'000, .intermediate_size = 14'336, .context = 131'072, .kv_heads = 8});
  model.attention.window = read_window(options);
  return model.build(options);
}

const Registration mistral_registration([] {
  model_table().add("mistral", {read_mistral, mistral_format()});
});

}  // namespace
}  // namespace gputrain::nn
