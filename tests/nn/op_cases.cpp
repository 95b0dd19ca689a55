#include "tests/nn/op_cases.hpp"

#include <fmt/format.h>

#include "nn/layers/lora.hpp"
#include "runtime/config/settings.hpp"

namespace gputrain::nn {

OpCase make_case(const std::string& name, const Shape& input, const std::string& layers,
                 const std::vector<std::string>& frozen) {
  return {
      name, input,
      read_settings(Config::parse("data: {format: synthetic, shape: [1]}\nmodel: {layers: [" + layers + "]}"))
          .model.network,
      frozen, layers};
}

OpCase family_case(const std::string& name, const std::string& family, const Shape& input, int end_token,
                   const std::string& options) {
  const Config config = Config::parse(
      fmt::format("{{data: {{format: synthetic}}, model: {{name: {}, options: {{{}}}}}}}", family, options));
  return {.name = name,
          .input = input,
          .model = read_settings(config).model.network,
          .vocabulary = 11,
          .end_token = end_token};
}

namespace {

// Applies the same layers twice, so that each of their parameters has two uses.
OpCase applied_twice(OpCase op_case) {
  op_case.model = {"twice", [block = op_case.model](Builder& builder, const Value& x) {
                     return builder.apply("block", block, builder.apply("block", block, x));
                   }};
  op_case.layers.clear();
  return op_case;
}

// PyTorch cannot draw the same masks within attention.
OpCase without_peer(OpCase op_case) {
  op_case.layers.clear();
  return op_case;
}

OpCase adapted(OpCase op_case, const Lora& lora) {
  op_case.model = with_lora(op_case.model, lora);
  op_case.layers.clear();
  return op_case;
}

// The input's pixels become the positions of a sequence.
OpCase sequence_case(const std::string& name, int rows, int length, int width, const std::string& layers) {
  return make_case(name, {rows, 1, length, 4},
                   fmt::format("patches: {{size: 1, width: {}}}, {}", width, layers));
}

OpCase token_case(const std::string& name, int rows, int context, int vocabulary, int end_token,
                  const std::string& layers) {
  OpCase op_case = make_case(name, {rows, 1, context, 1}, layers);
  op_case.vocabulary = vocabulary;
  op_case.end_token = end_token;
  return op_case;
}

// `options` add to those of a small model.
OpCase small_family_case(const std::string& name, const std::string& family, int end_token,
                         const std::string& options) {
  return family_case(
      name, family, {1, 1, 72, 1}, end_token,
      "hidden_size: 16, intermediate_size: 8, num_attention_heads: 2, num_key_value_heads: 1, " + options);
}

OpCase depthwise_case(int kernel, int stride, const Shape& input) {
  return make_case(
      fmt::format("depthwise_{}_by_{}_on_{}", kernel, stride, input.c), input,
      fmt::format("conv: {{channels: {0}, groups: {0}, kernel: {1}, stride: {2}, padding: {3}, bias: false}}",
                  input.c, kernel, stride, kernel / 2));
}

}  // namespace

// Shapes are {samples, height, width, channels}.
const std::vector<OpCase>& op_cases() {
  static const std::vector<OpCase> cases{
      make_case("linear_odd", {3, 1, 1, 7}, "linear: 5"),
      make_case("linear_no_bias", {8, 1, 1, 16}, "linear: {features: 8, bias: false}"),
      make_case("linear_one_row", {1, 1, 1, 9}, "linear: 1"),
      make_case("linear_relu", {37, 1, 1, 24}, "linear: 16, relu, linear: 3"),
      make_case("linear_relu_no_bias", {5, 1, 1, 7}, "linear: {features: 9, bias: false}, relu"),
      make_case("linear_after_flatten", {3, 3, 5, 2}, "flatten, linear: 4"),
      make_case("flatten_carried_out", {5, 3, 2, 3}, "flatten, batch_norm"),
      make_case("flatten_between_norm_and_relu", {4, 2, 3, 8}, "batch_norm, flatten, relu, linear: 3"),
      make_case("conv_3x3", {2, 7, 5, 8}, "conv: {channels: 16, kernel: 3, padding: 1, bias: false}"),
      make_case("conv_odd", {3, 6, 7, 9},
                "conv: {channels: 5, kernel: [2, 3], stride: [2, 1], padding: [0, 2]}"),
      make_case("conv_pointwise", {3, 5, 5, 16}, "conv: {channels: 24, kernel: 1}"),
      make_case("conv_pointwise_odd", {3, 5, 3, 11}, "conv: {channels: 3, kernel: 1}"),
      make_case("conv_pointwise_strided", {2, 5, 6, 8}, "conv: {channels: 8, kernel: 1, stride: 2}"),
      make_case("conv_dilated", {2, 9, 8, 3}, "conv: {channels: 4, kernel: 3, dilation: 2, padding: 1}"),
      make_case("conv_grouped", {2, 5, 5, 6}, "conv: {channels: 9, kernel: 3, groups: 3}"),
      make_case("conv_depthwise", {2, 6, 5, 8}, "conv: {channels: 8, kernel: 3, padding: 1, groups: 8}"),
      make_case("conv_grey", {3, 9, 7, 1}, "conv: {channels: 8, kernel: 5, padding: 2}"),
      make_case("conv_colour", {2, 9, 7, 3}, "conv: {channels: 6, kernel: 5, padding: 1}"),
      make_case("conv_stem", {2, 17, 14, 3},
                "conv: {channels: 8, kernel: 7, stride: 2, padding: 3, bias: false}"),
      make_case("conv_wide_stem", {2, 19, 23, 3}, "conv: {channels: 8, kernel: 11, stride: 4, padding: 2}"),
      make_case("conv_bias_relu", {2, 5, 5, 8}, "conv: {channels: 8, kernel: 3}, relu"),
      make_case("conv_bias_relu_pool", {2, 7, 8, 2},
                "conv: {channels: 16, kernel: 3, padding: 1}, relu, max_pool: 2"),
      make_case("conv_bias_pool_odd", {2, 7, 6, 2}, "conv: {channels: 3, kernel: 1}, max_pool: 2"),
      make_case("conv_bias_add_relu", {2, 4, 5, 8},
                "residual: [conv: {channels: 8, kernel: 3, padding: 1}], relu"),
      make_case("conv_norm", {3, 9, 7, 32},
                "conv: {channels: 64, kernel: 3, padding: 1, bias: false}, batch_norm"),
      make_case("conv_pointwise_norm", {3, 5, 7, 64},
                "conv: {channels: 32, kernel: 1, bias: false}, batch_norm"),
      make_case("norm_odd", {3, 3, 5, 7}, "batch_norm"),
      make_case("norm_features", {6, 1, 1, 24}, "batch_norm"),
      make_case("norm_many_pixels", {5, 33, 31, 8}, "batch_norm"),
      make_case("norm_many_channels", {3, 3, 1, 2064}, "batch_norm, relu"),
      make_case("norm_many_odd_channels", {3, 3, 1, 259}, "batch_norm, relu"),
      make_case("norm_relu", {3, 5, 4, 16}, "batch_norm, relu"),
      make_case("norm_relu_gelu", {3, 2, 4, 8}, "batch_norm, relu, gelu"),
      make_case("norm_relu_pool", {2, 7, 6, 8}, "batch_norm, relu, max_pool: 2"),
      make_case("norm_relu_overlapping_pool", {2, 9, 8, 16},
                "batch_norm, relu, max_pool: {kernel: 3, stride: 2, padding: 1}"),
      make_case("norm_padded_pool_odd", {2, 6, 7, 5}, "batch_norm, relu, max_pool: {kernel: 2, padding: 1}"),
      make_case("norm_unpadded_pool_odd", {2, 8, 7, 3}, "batch_norm, max_pool: {kernel: 3, stride: 2}"),
      make_case("norm_pool_odd", {2, 7, 9, 3},
                "batch_norm, max_pool: {kernel: [5, 4], stride: [1, 3], padding: 1}"),
      make_case("norm_pool_past_a_byte", {3, 16, 17, 2}, "batch_norm, relu, max_pool: 16"),
      make_case("norm_add", {3, 3, 3, 8}, "residual: [batch_norm]"),
      make_case("norm_relu_add", {3, 3, 3, 8}, "residual: [batch_norm, relu]"),
      make_case("norm_add_relu_odd", {3, 3, 4, 5}, "residual: [batch_norm], relu"),
      make_case("norm_on_both_branches", {3, 4, 4, 8},
                "residual: {layers: [tanh, batch_norm], shortcut: [batch_norm]}, relu"),
      make_case("norm_shortcut_only", {3, 4, 4, 8},
                "residual: {layers: [relu], shortcut: [batch_norm]}, relu"),
      make_case("residual_blocks", {2, 5, 6, 8},
                "batch_norm, relu, max_pool: {kernel: 3, stride: 2, padding: 1}, "
                "residual: [conv: {channels: 8, kernel: 3, padding: 1, bias: false}, batch_norm], relu, "
                "residual: [conv: {channels: 8, kernel: 1, bias: false}, batch_norm], relu"),
      make_case("nested_residuals", {2, 3, 3, 8}, "batch_norm, relu, residual: [residual: [tanh], sigmoid]"),
      make_case("group_norm", {3, 5, 4, 16}, "group_norm: 4"),
      make_case("group_norm_odd", {2, 3, 5, 45}, "group_norm: {groups: 3, eps: 0.01}"),
      make_case("group_norm_many_pixels", {2, 33, 31, 8}, "group_norm: 8"),
      make_case("group_norm_after_flatten", {5, 2, 3, 4}, "flatten, group_norm: 2"),
      make_case("layer_norm", {3, 5, 4, 96}, "layer_norm"),
      make_case("layer_norm_odd", {2, 3, 5, 45}, "layer_norm: {eps: 0.01}"),
      make_case("layer_norm_wide", {3, 1, 1, 1032}, "layer_norm"),
      make_case("layer_norm_many_pixels", {2, 33, 31, 8}, "layer_norm"),
      make_case("layer_scale_odd", {3, 2, 3, 5}, "layer_scale"),
      make_case("scaled_branches", {5, 3, 3, 24},
                "residual: [layer_scale, drop_path: 0.3], residual: [tanh, layer_scale]"),
      make_case("squeeze_excite", {3, 6, 5, 24}, "batch_norm, silu, squeeze_excite"),
      make_case("squeeze_excite_odd", {2, 3, 4, 13}, "squeeze_excite: 0.5"),
      make_case("norm_gelu_avg_pool", {3, 7, 5, 40}, "batch_norm, gelu, avg_pool: 2"),
      make_case("norm_relu_dropout_pool", {3, 1, 14, 8},
                "batch_norm, relu, dropout: 0.1, max_pool: {kernel: [1, 4]}"),
      make_case("norm_silu_skip", {2, 4, 6, 8}, "batch_norm, silu, concat: [avg_pool: 2, upsample: 2]"),
      make_case("bias_tanh_pool_odd", {2, 7, 6, 3}, "conv: {channels: 5, kernel: 1}, tanh, max_pool: 2"),
      make_case("linear_silu_dropout", {9, 1, 1, 13}, "linear: 12, silu, dropout: 0.2, linear: 3"),
      make_case("long_pointwise_run", {4, 2, 3, 8},
                "batch_norm, silu, tanh, dropout: 0.1, gelu, leaky_relu, drop_path: 0.1, sigmoid, tanh"),
      depthwise_case(3, 1, {2, 29, 9, 12}),
      depthwise_case(3, 2, {2, 35, 10, 8}),
      depthwise_case(5, 1, {2, 7, 7, 20}),
      depthwise_case(5, 2, {3, 14, 19, 4}),
      depthwise_case(7, 1, {1, 58, 5, 8}),
      depthwise_case(7, 2, {2, 9, 12, 8}),
      depthwise_case(4, 3, {2, 9, 11, 8}),
      depthwise_case(3, 1, {2, 5, 4, 7}),
      make_case("depthwise_unpadded", {2, 9, 10, 8}, "conv: {channels: 8, kernel: 3, stride: 2, groups: 8}"),
      make_case("depthwise_overpadded", {2, 4, 3, 8},
                "conv: {channels: 8, kernel: 3, padding: [3, 0], groups: 8}"),
      make_case("depthwise_dilated", {2, 9, 8, 8},
                "conv: {channels: 8, kernel: [3, 2], dilation: 2, padding: 1, groups: 8}"),
      make_case("depthwise_multiplier", {2, 5, 5, 4}, "conv: {channels: 8, kernel: 3, groups: 4}"),
      make_case("relu", {3, 3, 1, 5}, "relu"),
      make_case("leaky_relu", {4, 3, 1, 8}, "leaky_relu: 0.2"),
      make_case("leaky_relu_negative_odd", {3, 3, 1, 5}, "leaky_relu: -0.5, leaky_relu"),
      make_case("gelu", {3, 3, 1, 5}, "gelu"),
      make_case("silu", {4, 3, 1, 8}, "silu"),
      make_case("gelu_tanh", {4, 3, 1, 8}, "gelu_tanh"),
      make_case("tanh", {3, 3, 1, 5}, "tanh"),
      make_case("sigmoid", {4, 3, 1, 8}, "sigmoid"),
      make_case("max_pool", {2, 7, 5, 8}, "max_pool: 2"),
      make_case("max_pool_overlapping", {2, 7, 6, 3}, "max_pool: {kernel: 3, stride: 2, padding: 1}"),
      make_case("max_pool_with_gaps", {2, 8, 7, 3}, "max_pool: {kernel: 2, stride: 3}"),
      make_case("avg_pool", {2, 7, 5, 8}, "avg_pool: 2"),
      make_case("avg_pool_padded", {2, 6, 7, 3}, "avg_pool: {kernel: 3, stride: 2, padding: 1}"),
      make_case("global_avg_pool", {3, 5, 7, 16}, "global_avg_pool"),
      make_case("upsample", {2, 3, 2, 5}, "upsample: 3"),
      make_case("bilinear", {2, 3, 4, 8}, "upsample: {factor: 2, mode: bilinear}"),
      make_case("bilinear_odd", {2, 1, 5, 3}, "upsample: {factor: 3, mode: bilinear}"),
      make_case("conv_transpose", {2, 3, 4, 16}, "conv_transpose: {channels: 8, kernel: 2, stride: 2}"),
      make_case("conv_transpose_odd", {3, 4, 3, 5},
                "conv_transpose: {channels: 3, kernel: [3, 4], stride: [2, 3], padding: 1, output_padding: "
                "[1, 2]}, relu"),
      make_case("conv_transpose_grouped", {2, 3, 3, 8},
                "conv_transpose: {channels: 8, kernel: 3, dilation: 2, groups: 8, bias: false}"),
      without_peer(make_case("signal", {3, 1, 23, 3},
                             "conv1d: {channels: 8, kernel: 5, padding: 2}, max_pool1d: 2, avg_pool1d: 3")),
      make_case("concat", {2, 4, 6, 8}, "concat: [avg_pool: 2, upsample: 2]"),
      make_case("concat_odd", {2, 3, 3, 8}, "concat: [conv: {channels: 3, kernel: 1}]"),
      make_case("dropout", {4, 3, 3, 8}, "dropout: 0.3"),
      make_case("dropout_odd", {3, 1, 1, 11}, "dropout: 0.5, dropout: 0.2"),

      make_case("rms_norm", {3, 5, 4, 96}, "rms_norm"),
      make_case("rms_norm_odd", {2, 3, 5, 45}, "rms_norm: {eps: 0.01}"),
      make_case("patches", {2, 6, 4, 3}, "patches: {size: 2, width: 8}, global_avg_pool"),
      make_case("patches_odd", {3, 7, 6, 2},
                "patches: {size: [3, 2], width: 5}, linear: 3, flatten, linear: 2"),
      sequence_case("attention", 2, 9, 16, "layer_norm, attention: 2"),
      sequence_case("attention_odd", 3, 5, 15,
                    "layer_norm, attention: {heads: 3, causal: true, bias: false}"),
      sequence_case("attention_of_many_tiles", 1, 75, 8, "rms_norm, attention: {heads: 1, causal: true}"),
      sequence_case("attention_grouped", 2, 11, 32,
                    "rms_norm, attention: {heads: 4, kv_heads: 2, causal: true, rotary: true}"),
      sequence_case("attention_rotary_odd", 2, 7, 12,
                    "rms_norm, attention: {heads: 2, kv_heads: 1, rotary: true}"),
      without_peer(
          sequence_case("attention_dropout", 2, 9, 16, "layer_norm, attention: {heads: 2, dropout: 0.25}")),
      sequence_case("mlp", 2, 5, 16, "mlp"),
      sequence_case("mlp_gated", 2, 5, 16, "mlp: {hidden: 24, gated: true, activation: silu, bias: false}"),
      sequence_case("mlp_gelu_tanh", 3, 7, 16, "mlp: {activation: gelu_tanh}"),
      sequence_case("mlp_gelu_tanh_no_bias", 2, 40, 24, "mlp: {activation: gelu_tanh, bias: false}"),
      sequence_case("mlp_gated_odd", 2, 3, 7, "mlp: {hidden: 5, gated: true, activation: gelu_tanh}"),
      sequence_case("transformer", 2, 6, 16, "transformer: 2, layer_norm"),
      sequence_case("transformers_like_llama", 2, 6, 8,
                    "repeat: {times: 2, layers: [transformer: {heads: 1, causal: true, rotary: true, norm: "
                    "rms_norm, hidden: 8, gated: true, activation: silu, bias: false}]}, rms_norm"),
      token_case("embedding", 3, 9, 11, -1, "embedding: 16"),
      token_case("embedding_tied_odd", 3, 9, 13, 2,
                 "embedding: 5, tanh, linear: {features: auto, tied: true}"),
      token_case("documents", 3, 40, 7, 0,
                 "embedding: {width: 16, positions: false}, attention: {heads: 2, kv_heads: 1, causal: true, "
                 "rotary: true}"),
      token_case("documents_both_ways", 2, 37, 9, 3, "embedding: 8, attention: {heads: 1, causal: false}"),

      adapted(sequence_case("lora", 4, 40, 16, "transformer: {heads: 2, kv_heads: 1, gated: true}"), {8, 2}),
      adapted(sequence_case("lora_odd", 2, 3, 9, "layer_norm, attention: 3, mlp: {hidden: 5}"),
              {3, 1, 0.25F}),
      adapted(sequence_case("lora_on_some", 3, 24, 8, "transformer: 1"), {2, 1, 0, {"qkv", "fc2"}}),

      adapted(token_case("lora_tokens", 3, 9, 11, 2,
                         "embedding: 8, mlp: {hidden: 8}, linear: {features: auto, bias: false}"),
              {2, 1, 0, {}, std::vector{7, 0}, {3, 7, 10}}),
      adapted(token_case("lora_tied_tokens", 3, 9, 13, -1,
                         "embedding: 5, mlp: {hidden: 8}, linear: {features: auto, bias: false, tied: true}"),
              {2, 1, 0, {}, std::vector{12, 4, 5}}),

      small_family_case("phi3", "phi3", -1,
                        "sliding_window: 5, num_hidden_layers: 1, partial_rotary_factor: 0.5, "
                        "original_max_position_embeddings: 8, "
                        "rope_scaling: {type: longrope, "
                        "short_factor: [1, 1], long_factor: [2, 3], attention_factor: 1.1}"),
      small_family_case("qwen3", "qwen3", 3, "num_hidden_layers: 1, head_dim: 32"),
      small_family_case("gemma3", "gemma3", 3,
                        "sliding_window: 5, num_hidden_layers: 2, head_dim: 8, query_pre_attn_scalar: 4, "
                        "sliding_window_pattern: 2"),

      applied_twice(make_case("shared_linear", {5, 1, 1, 8}, "linear: 8, tanh")),
      applied_twice(
          make_case("shared_conv", {2, 5, 4, 3}, "conv: {channels: 3, kernel: 3, padding: 1}, relu")),
      make_case("frozen_linear", {5, 1, 1, 8}, "linear: 16, relu, linear: 3", {"0"}),
      make_case("frozen_conv_norm", {3, 6, 5, 3},
                "conv: {channels: 8, kernel: 3}, batch_norm, relu, conv: {channels: 8, kernel: 1}",
                {"0", "1"}),
      make_case("frozen_bias_before_pool", {2, 6, 6, 8}, "conv: {channels: 8, kernel: 1}, relu, max_pool: 2",
                {"0.bias"}),
  };
  return cases;
}

}  // namespace gputrain::nn
