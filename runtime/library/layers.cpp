// Implements the public layers.hpp. A layer that is built in code becomes YAML, so that the config's reader
// checks it and a weights file can store it.
#include <fmt/ranges.h>
#include <gputrain/config.hpp>

#include "runtime/base/json.hpp"
#include "runtime/data/transformed.hpp"

namespace gputrain {
namespace {

std::string width_yaml(std::optional<int> width) { return width ? std::to_string(*width) : "auto"; }

std::string list_yaml(const std::vector<Layer>& layers) {
  return fmt::format("[{}]", fmt::join(transformed(layers, &Layer::yaml), ", "));
}

std::string conv_yaml(const layers::Conv& options) {
  return fmt::format("channels: {}, kernel: {}, stride: {}, padding: {}, dilation: {}, groups: {}, bias: {}",
                     width_yaml(options.channels), options.kernel, options.stride, options.padding,
                     options.dilation, options.groups, options.bias);
}

Layer pool_layer(const char* name, const layers::Pool& pool) {
  return {fmt::format("{}: {{kernel: {}, stride: {}, padding: {}}}", name, pool.kernel,
                      pool.stride.value_or(pool.kernel), pool.padding)};
}

// These two also take a layers::Transformer.
template <class Options>
Json attention_json(const Options& options) {
  return {{"heads", options.heads},   {"kv_heads", options.kv_heads}, {"causal", options.causal},
          {"rotary", options.rotary}, {"dropout", options.dropout},   {"bias", options.bias}};
}

template <class Options>
Json mlp_json(const Options& options) {
  return {{"hidden", options.hidden},
          {"activation", options.activation},
          {"gated", options.gated},
          {"bias", options.bias}};
}

}  // namespace

Config& Config::set_layers(const std::vector<Layer>& layers) {
  return set("model.name", "null").set("model.layers", list_yaml(layers), "set_layers");
}

namespace layers {

Layer conv(const Conv& options) { return {"conv: {" + conv_yaml(options) + "}"}; }
Layer conv1d(const Conv& options) { return {"conv1d: {" + conv_yaml(options) + "}"}; }

Layer conv_transpose(const Conv& options, int output_padding) {
  return {fmt::format("conv_transpose: {{{}, output_padding: {}}}", conv_yaml(options), output_padding)};
}

Layer linear(std::optional<int> features, bool bias) {
  return {fmt::format("linear: {{features: {}, bias: {}}}", width_yaml(features), bias)};
}

Layer batch_norm(double eps, double momentum) {
  return {fmt::format("batch_norm: {{eps: {}, momentum: {}}}", eps, momentum)};
}
Layer group_norm(int groups, double eps) {
  return {fmt::format("group_norm: {{groups: {}, eps: {}}}", groups, eps)};
}
Layer layer_norm(double eps) { return {fmt::format("layer_norm: {{eps: {}}}", eps)}; }
Layer rms_norm(double eps) { return {fmt::format("rms_norm: {{eps: {}}}", eps)}; }
Layer layer_scale(double initial) { return {fmt::format("layer_scale: {}", initial)}; }
Layer squeeze_excite(double ratio) { return {fmt::format("squeeze_excite: {}", ratio)}; }
Layer drop_path(double rate) { return {fmt::format("drop_path: {}", rate)}; }
Layer leaky_relu(double negative_slope) { return {fmt::format("leaky_relu: {}", negative_slope)}; }
Layer max_pool(const Pool& options) { return pool_layer("max_pool", options); }
Layer avg_pool(const Pool& options) { return pool_layer("avg_pool", options); }
Layer upsample(int factor) { return {fmt::format("upsample: {}", factor)}; }
Layer bilinear_upsample(int factor) {
  return {fmt::format("upsample: {{factor: {}, mode: bilinear}}", factor)};
}
Layer max_pool1d(const Pool& options) { return pool_layer("max_pool1d", options); }
Layer avg_pool1d(const Pool& options) { return pool_layer("avg_pool1d", options); }
Layer dropout(double rate) { return {fmt::format("dropout: {}", rate)}; }
Layer concat(const std::vector<Layer>& layers) { return {"concat: " + list_yaml(layers)}; }

Layer repeat(int times, const std::vector<Layer>& layers) {
  return {fmt::format("repeat: {{times: {}, layers: {}}}", times, list_yaml(layers))};
}

Layer patches(int size, int width) { return {fmt::format("patches: {{size: {}, width: {}}}", size, width)}; }
Layer embedding(int width, bool positions) {
  return {fmt::format("embedding: {{width: {}, positions: {}}}", width, positions)};
}
Layer attention(const Attention& options) { return {"attention: " + json_text(attention_json(options))}; }
Layer mlp(const Mlp& options) { return {"mlp: " + json_text(mlp_json(options))}; }

Layer transformer(const Transformer& options) {
  Json json = attention_json(options);
  json.update(mlp_json(options));
  json.update({{"norm", options.norm}, {"drop_path", options.drop_path}});
  return {"transformer: " + json_text(json)};
}

Layer residual(const std::vector<Layer>& layers, const std::vector<Layer>& shortcut) {
  if (shortcut.empty()) return {"residual: " + list_yaml(layers)};
  return {fmt::format("residual: {{layers: {}, shortcut: {}}}", list_yaml(layers), list_yaml(shortcut))};
}

}  // namespace layers
}  // namespace gputrain
