// The layers that built-in models and other layers are made of. A layer that only configs use needs no line
// here. A layer that has a counterpart in PyTorch or timm behaves like it.
#pragma once

#include <cmath>

#include "nn/graph/onnx_writer.hpp"
#include "nn/graph/pointwise.hpp"
#include "nn/layers/options.hpp"

namespace gputrain::nn {

// How the weight and the bias of a convolution or a linear layer are initialised.
enum class Init : std::uint8_t {
  pytorch,      // As in nn.Conv2d and nn.Linear.
  by_fan_out,   // As in torchvision's ResNets and timm's EfficientNets.
  small_normal  // With a deviation of 0.02 or the one given, as in ConvNeXt and transformers.
};

struct ConvOptions {
  Width channels;
  Window window;
  int groups = 1;
  bool bias = true;
  Init init = Init::pytorch;
  bool is_linear = false;  // Files hold the weight of this 1x1 convolution as that of an nn.Linear.
  float deviation = 0.02F;
  bool is_1d = false;  // The input is a signal, and files hold the weight without a height.
};

struct LinearOptions {
  Width features;
  bool bias = true;
  Init init = Init::pytorch;
  float deviation = 0.02F;
  bool is_transposed = false;  // Files hold the weight as [inputs, outputs], as for GPT-2.
  bool is_tied = false;        // The weight is the table of the model's embedding.

  static LinearOptions normal(Width features, bool bias, float deviation = 0.02F) {
    return {features, bias, Init::small_normal, deviation};
  }
};

struct SqueezeExciteOptions {
  double ratio = 0.25;  // The hidden layer's width, as a part of the input's.
  ActivationKind activation = ActivationKind::relu;
  const char *reduce_name = "fc1", *expand_name = "fc2";
  Init init = Init::pytorch;
};

Layer conv(const ConvOptions& options);
Layer conv_transpose(const ConvOptions& options, const Extent& output_padding = {0, 0});
Layer bilinear_upsample(int factor);
Layer linear(const LinearOptions& options);
inline Layer linear(Width features, bool bias = true, Init init = Init::pytorch) {
  return linear({features, bias, init});
}
Layer batch_norm(float eps = 1e-5F, float momentum = 0.1F);
Layer activation(ActivationKind kind);
inline Layer relu() { return activation(ActivationKind::relu); }
Layer max_pool(const Window& window);
Layer global_avg_pool();
Layer flatten();
Layer dropout(float rate);
Layer drop_path(float rate);
Layer layer_norm(float eps = 1e-5F);
// Its scale is its weight plus the offset, and starts at one.
Layer rms_norm(float eps, float weight_offset = 0);
// Declares such a weight for the current layer, and returns the scale.
Tensor norm_weight(Builder& builder, int channels, float offset);
// Returns scale * x + shift. The tensor is an activation, or a parameter in f32.
Tensor affine(Builder& builder, const Tensor& x, float scale, float shift);
Layer layer_scale(float initial);
Layer squeeze_excite(const SqueezeExciteOptions& options);
Layer avg_pool(const Window& window);

// Applies the layers in turn, under the names "0", "1" and so on.
Layer sequential(std::vector<Layer> layers);
// Adds the output of `layers` to that of `shortcut`, or to the input if `shortcut` is empty.
Layer residual(std::vector<Layer> layers, std::vector<Layer> shortcut = {});

// The rest are parts of layers.

// Adds a branch's output to the shortcut around that branch.
Value add_residual(Builder& builder, const Value& branch, const Value& shortcut);

Tensor join_channels(Builder& builder, const Tensor& a, const Tensor& b);

// Returns the shape of a linear layer's weight. Each row keeps the input's NHWC shape, so an earlier flatten
// need not move data.
Shape weight_shape(const Value& input, int outputs);
// Declares parameters that differ only in their number of rows, and returns them as one tensor of `shape`.
Tensor joined_parameters(Builder& builder, const std::vector<Parameter>& parameters, const Shape& shape);

struct Projection {
  std::string name;
  int features = 0;
};

// Applies several linear layers to one input as a single product, and returns their outputs side by side.
// Each keeps parameters of its own. `options.features` is not used.
Value joined_linear(Builder& builder, const Value& input, const std::vector<Projection>& parts,
                    const LinearOptions& options);

// Reads an activation's name. It also takes the names that transformers has for them.
ActivationKind read_activation(const LayerOptions& options, const std::string& key,
                               const std::string& fallback);
OnnxWriter::Name onnx_activation(ActivationKind kind, const OnnxWriter::Name& x, OnnxWriter& onnx);

Value add_bias(Builder& builder, const Tensor& x, const Parameter& bias);

// Returns a parameter with one value for each channel.
inline Parameter per_channel(const char* name, Role role, int channels, const Initializer& initializer = {}) {
  return {name, role, vector_shape(channels), {channels}, initializer};
}

// Returns PyTorch's default initialisation for the weight and the bias of a product.
inline Initializer uniform_by_fan_in(const Shape& weight) {
  return {Initializer::uniform, static_cast<float>(1 / std::sqrt(weight.sample_size()))};
}

// Returns the initialiser of a product's weight. `by_fan_out` differs between conv and linear, so each passes
// its own.
inline Initializer weight_initializer(Init init, float deviation, const Shape& weight,
                                      const Initializer& by_fan_out) {
  return init == Init::pytorch      ? uniform_by_fan_in(weight)
         : init == Init::by_fan_out ? by_fan_out
                                    : Initializer{Initializer::normal, deviation};
}

inline Parameter bias_for(const Shape& weight, Init init) {
  return per_channel("bias", Role::bias, weight.n,
                     init == Init::pytorch ? uniform_by_fan_in(weight) : Initializer{});
}

}  // namespace gputrain::nn
