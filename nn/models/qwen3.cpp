// Qwen3 (Yang and others, 2025), which normalises each head of the queries and of the keys.
#include "nn/models/decoder.hpp"

namespace gputrain::nn {
namespace {

const HubFormat qwen3_format = decoder_format("qwen3", "Qwen3", {"attention_bias"});

Layer read_qwen3(LayerOptions& options) {
  options.allow(qwen3_format.keys);
  Decoder model = Decoder::read(
      options, {.vocabulary = 151'936, .intermediate_size = 22'016, .context = 32'768, .head_size = 128});
  model.qkv_bias = model.output_bias = options.flag("attention_bias", false);
  model.normalizes_heads = true;
  return model.build(options);
}

const Registration qwen3_registration([] { model_table().add("qwen3", {read_qwen3, qwen3_format}); });

}  // namespace
}  // namespace gputrain::nn
