// The ResNets of He et al. (2015), with the tensor names and the initialisation of torchvision.
#pragma once

#include <array>

#include "nn/graph/builder.hpp"

namespace gputrain::nn {

enum class ResnetBlock { basic, bottleneck };

// `depths` has the number of blocks in each stage.
Layer resnet(ResnetBlock block, const std::array<int, 4>& depths);

}  // namespace gputrain::nn
