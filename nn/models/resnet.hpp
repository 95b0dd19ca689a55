// ResNet (He and others, 2016), with the stride in a bottleneck's 3x3 convolution.
#pragma once

#include <array>

#include "nn/models/regularization.hpp"

namespace gputrain::nn {

enum class ResnetBlock : std::uint8_t { basic, bottleneck };

struct ResnetSize {
  ResnetBlock block;
  std::array<int, 4> depths;
  // The 3x3 convolution of a bottleneck in the first stage has `groups` groups of `group_width` channels.
  int groups = 1, group_width = 64;
};

// Has the tensor names of torchvision and timm.
Layer resnet(const ResnetSize& size, const Regularization& regularization);

// Has the tensor names of the ResNetForImageClassification of transformers, and takes the keys of its
// config.json.
struct TransformersResnet {
  ResnetBlock block = ResnetBlock::bottleneck;
  int embedding_size = 64;
  std::vector<int> hidden_sizes{256, 512, 1024, 2048}, depths{3, 4, 6, 3};
  bool downsample_in_first_stage = false, downsample_in_bottleneck = false;

  static TransformersResnet read(LayerOptions& options);
  Layer build() const;
};

}  // namespace gputrain::nn
