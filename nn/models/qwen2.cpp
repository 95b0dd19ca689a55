// Qwen2 and Qwen2.5 (Yang and others, 2024), whose queries, keys and values have biases.
#include "nn/models/decoder.hpp"

namespace gputrain::nn {
namespace {

const HubFormat qwen2_format = decoder_format("qwen2", "Qwen2", {});

Layer read_qwen2(LayerOptions& options) {
  options.allow(qwen2_format.keys);
  Decoder model =
      Decoder::read(options, {.vocabulary = 151'936, .intermediate_size = 22'016, .context = 32'768});
  model.qkv_bias = true;
  return model.build(options);
}

const Registration qwen2_registration([] { model_table().add("qwen2", {read_qwen2, qwen2_format}); });

}  // namespace
}  // namespace gputrain::nn
