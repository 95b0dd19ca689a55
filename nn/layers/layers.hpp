// The layers that built-in models and other layers are made of. A layer that only configs use needs no line
// here. Each does what PyTorch's module of the same name does.
#pragma once

#include <cmath>

#include "nn/graph/pointwise.hpp"
#include "nn/layers/options.hpp"

namespace gputrain::nn {

struct ConvOptions {
  Width channels;
  Window window;
  int groups = 1;
  bool bias = true;
  bool kaiming_normal = false;  // Initialises as torchvision's models do, instead of as nn.Conv2d does.
};

Layer conv(const ConvOptions& options);
Layer linear(Width features, bool bias = true);
Layer batch_norm(float eps = 1e-5F, float momentum = 0.1F);
Layer activation(ActivationKind kind);
inline Layer relu() { return activation(ActivationKind::relu); }
Layer max_pool(const Window& window);
Layer global_avg_pool();
Layer flatten();
Layer dropout(float rate);

// Applies the layers in turn, under the names "0", "1" and so on.
Layer sequential(std::vector<Layer> layers);
// Adds the output of `layers` to that of `shortcut`, or to the input if `shortcut` is empty.
Layer residual(std::vector<Layer> layers, std::vector<Layer> shortcut = {});

// The rest are parts of layers.

// Adds a branch's output to the shortcut around that branch.
Value add_residual(Builder& builder, const Value& branch, const Value& shortcut);

// Reads the options that max_pool and avg_pool share.
Window read_pool_window(LayerOptions& options);

// Returns a parameter with one value for each channel.
inline Parameter per_channel(const char* name, Role role, int channels, const Initializer& initializer = {}) {
  return {name, role, vector_shape(channels), {channels}, initializer};
}

// Returns PyTorch's default initialisation for the weight and the bias of a product.
inline Initializer uniform_by_fan_in(const Shape& weight) {
  return {Initializer::uniform, static_cast<float>(1 / std::sqrt(weight.sample_size()))};
}

}  // namespace gputrain::nn
