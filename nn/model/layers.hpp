// A model as people describe it: a tree of layers, without shapes or weights.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "nn/core/window.hpp"
#include "nn/graph/pointwise.hpp"

namespace gputrain::nn {

struct Layer;
using Layers = std::vector<Layer>;

// Empty for as many as the targets need.
using Width = std::optional<int>;

struct ConvLayer {
  Width channels;
  Window window;
  int groups = 1;
  bool bias = true;
  bool kaiming_normal = false;  // torchvision's initialisation, instead of nn.Conv2d's
};
struct LinearLayer {
  Width features;
  bool bias = true;
};
struct BatchNormLayer {
  float eps = 1e-5F;
  float momentum = 0.1F;
};
struct ActivationLayer {
  Activation kind;
};
struct MaxPoolLayer {
  Window window;
};
struct AvgPoolLayer {
  Window window;
};
struct GlobalAvgPoolLayer {};
struct UpsampleLayer {
  int factor = 2;
};
struct FlattenLayer {};
struct DropoutLayer {
  float rate = 0.5F;
};
struct ResidualLayer {
  Layers layers, shortcut;
};
struct ConcatLayer {
  Layers layers;
};

using LayerKind =
    std::variant<ConvLayer, LinearLayer, BatchNormLayer, ActivationLayer, MaxPoolLayer, AvgPoolLayer,
                 GlobalAvgPoolLayer, UpsampleLayer, FlattenLayer, DropoutLayer, ResidualLayer, ConcatLayer>;

struct Layer {
  LayerKind kind;
  std::string name;    // in PyTorch's state_dict, such as "layer1.0.conv1"
  std::string origin;  // where the user wrote it, for errors
};

}  // namespace gputrain::nn
