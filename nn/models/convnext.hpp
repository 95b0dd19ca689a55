// ConvNeXt (Liu and others, 2022), with timm's tensor names.
#pragma once

#include <array>

#include "nn/models/regularization.hpp"

namespace gputrain::nn {

struct ConvnextSize {
  std::array<int, 4> depths;
  int width = 0;  // Of the first stage. Each further stage doubles it.
  // Whether files hold the MLP's weights as those of 1x1 convolutions, as for timm's smallest sizes.
  bool has_conv_mlp = false;
};

Layer convnext(const ConvnextSize& size, const Regularization& regularization);

}  // namespace gputrain::nn
