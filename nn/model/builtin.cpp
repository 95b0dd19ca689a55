#include "nn/model/builtin.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <stdexcept>

namespace gputrain::nn {
namespace {

const ActivationLayer relu_layer{Activation::relu};
const MaxPoolLayer halve{Window::square(2, 2, 0)};

// Names layers by position, as nn.Sequential does.
Layers sequential(const std::vector<LayerKind>& kinds) {
  Layers layers;
  for (const LayerKind& kind : kinds) layers.push_back({kind, std::to_string(layers.size())});
  return layers;
}

Layers operator+(Layers first, const Layers& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Layers mlp() {
  return sequential(
      {FlattenLayer{}, LinearLayer{512}, relu_layer, LinearLayer{256}, relu_layer, LinearLayer{}});
}

Layers lenet() {
  const Window window = Window::square(5, 1, 2);
  return sequential({ConvLayer{32, window}, relu_layer, halve, ConvLayer{64, window}, relu_layer, halve,
                     FlattenLayer{}, LinearLayer{1024}, relu_layer, LinearLayer{}});
}

Layers resnet9() {
  const auto unit = [](const std::string& name, int channels) -> Layers {
    return {{ConvLayer{.channels = channels, .window = Window::square(3, 1, 1), .bias = false}, name + ".0"},
            {BatchNormLayer{}, name + ".1"},
            {relu_layer, name + ".2"}};
  };
  const auto residual = [&](const std::string& name, int channels) -> Layer {
    return {ResidualLayer{unit(name + ".0", channels) + unit(name + ".1", channels)}, name};
  };
  return unit("0", 64) + unit("1", 128) + Layers{{halve, "2"}, residual("3", 128)} + unit("4", 256) +
         Layers{{halve, "5"}} + unit("6", 512) +
         Layers{{halve, "7"},
                residual("8", 512),
                {GlobalAvgPoolLayer{}, "9"},
                {FlattenLayer{}, "10"},
                {LinearLayer{}, "11"}};
}

ConvLayer resnet_conv(int channels, int kernel, int stride) {
  return {.channels = channels,
          .window = Window::square(kernel, stride, kernel / 2),
          .bias = false,
          .kaiming_normal = true};
}

Layers resnet_block(const std::string& name, const std::vector<ConvLayer>& convs, int stride, bool project) {
  ResidualLayer block;
  for (std::size_t i = 0; i < convs.size(); ++i) {
    if (i > 0) block.layers.push_back({relu_layer, name + ".relu"});
    block.layers.push_back({convs[i], fmt::format("{}.conv{}", name, i + 1)});
    block.layers.push_back({BatchNormLayer{}, fmt::format("{}.bn{}", name, i + 1)});
  }
  if (project) {
    block.shortcut = {{resnet_conv(*convs.back().channels, 1, stride), name + ".downsample.0"},
                      {BatchNormLayer{}, name + ".downsample.1"}};
  }
  return {{block, name}, {relu_layer, name + ".relu"}};
}

Layers resnet(const std::array<int, 4>& blocks, bool bottleneck) {
  Layers layers{{resnet_conv(64, 7, 2), "conv1"},
                {BatchNormLayer{}, "bn1"},
                {relu_layer, "relu"},
                {MaxPoolLayer{Window::square(3, 2, 1)}, "maxpool"}};
  for (int stage = 0; stage < 4; ++stage) {
    const int width = 64 << stage;
    for (int block = 0; block < blocks.at(stage); ++block) {
      const int stride = stage > 0 && block == 0 ? 2 : 1;
      const auto convs = bottleneck ? std::vector{resnet_conv(width, 1, 1), resnet_conv(width, 3, stride),
                                                  resnet_conv(4 * width, 1, 1)}
                                    : std::vector{resnet_conv(width, 3, stride), resnet_conv(width, 3, 1)};
      const bool project = block == 0 && (bottleneck || stage > 0);
      layers = std::move(layers) +
               resnet_block(fmt::format("layer{}.{}", stage + 1, block), convs, stride, project);
    }
  }
  return layers +
         Layers{{GlobalAvgPoolLayer{}, "avgpool"}, {FlattenLayer{}, "flatten"}, {LinearLayer{}, "fc"}};
}

struct Builtin {
  const char* name;
  Layers (*build)();
};

constexpr std::array<Builtin, 6> builtins{{
    {"mlp", mlp},
    {"lenet", lenet},
    {"resnet9", resnet9},
    {"resnet18",
     [] {
       return resnet({2, 2, 2, 2}, false);
     }},
    {"resnet34",
     [] {
       return resnet({3, 4, 6, 3}, false);
     }},
    {"resnet50",
     [] {
       return resnet({3, 4, 6, 3}, true);
     }},
}};

}  // namespace

std::vector<std::string> builtin_model_names() {
  std::vector<std::string> names(builtins.size());
  std::ranges::transform(builtins, names.begin(), &Builtin::name);
  return names;
}

Layers builtin_model(const std::string& name) {
  for (const Builtin& builtin : builtins) {
    if (name == builtin.name) return builtin.build();
  }
  throw std::invalid_argument("no built-in model is called " + name);
}

}  // namespace gputrain::nn
