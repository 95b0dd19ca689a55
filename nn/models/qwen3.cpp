// Qwen3 (Yang and others, 2025), which normalises each head of the queries and of the keys.
#include "nn/models/decoder.hpp"

namespace gputrain::nn {
namespace {

const HubFormat qwen3_format = decoder_format("qwen3", "Qwen3", {"attention_bias"});

// `parts` has the projections of the queries, the keys and the values. Each head is viewed as a position of
// its own, so that rms_norm normalises it alone.
Value project_with_head_norms(const Decoder& model, Builder& builder, const Value& x,
                              const std::vector<Projection>& parts) {
  const auto project = [&](const Projection& part) {
    return builder.apply(part.name, linear(model.projection(model.qkv_bias, part.features)), x).tensor;
  };
  const auto normalize = [&, size = model.head_size.value()](const char* name, const Tensor& heads) {
    const Shape by_head{heads.shape.n, 1, heads.shape.w * (heads.shape.c / size), size};
    return builder.apply(name, rms_norm(model.eps), {heads.reshaped(by_head), Form::sequence})
        .tensor.reshaped(heads.shape);
  };
  const Tensor queries = normalize("q_norm", project(parts[0]));
  const Tensor keys = normalize("k_norm", project(parts[1]));
  const Tensor keys_and_values = join_channels(builder, keys, project(parts[2]));
  return {join_channels(builder, queries, keys_and_values), Form::sequence};
}

Layer read_qwen3(LayerOptions& options) {
  options.allow(qwen3_format.keys);
  Decoder model = Decoder::read(
      options, {.vocabulary = 151'936, .intermediate_size = 22'016, .context = 32'768, .head_size = 128});
  model.qkv_bias = model.output_bias = options.flag("attention_bias", false);
  model.project_qkv = project_with_head_norms;
  return model.build(options);
}

const Registration qwen3_registration([] { model_table().add("qwen3", {read_qwen3, qwen3_format}); });

}  // namespace
}  // namespace gputrain::nn
