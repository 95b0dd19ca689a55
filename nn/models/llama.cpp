// Llama (Touvron and others, 2023).
#include "nn/models/decoder.hpp"

namespace gputrain::nn {
namespace {

HubFormat llama_format() {
  HubFormat hub = decoder_format("llama", "Llama", {"attention_bias", "mlp_bias"});
  hub.classes.emplace_back("LLaMAForCausalLM");  // The first published files have this spelling.
  hub.supported["sliding_window"] = "[]";
  return hub;
}

Layer read_llama(LayerOptions& options) {
  options.allow(llama_format().keys);
  Decoder model =
      Decoder::read(options, {.vocabulary = 32'000, .intermediate_size = 11'008, .context = 2048});
  model.qkv_bias = model.output_bias = options.flag("attention_bias", false);
  model.mlp_bias = options.flag("mlp_bias", false);
  return model.build(options);
}

const Registration llama_registration([] { model_table().add("llama", {read_llama, llama_format()}); });

}  // namespace
}  // namespace gputrain::nn
