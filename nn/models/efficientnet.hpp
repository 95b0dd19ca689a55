// EfficientNet (Tan and Le, 2019), with timm's tensor names.
#pragma once

#include "nn/models/regularization.hpp"

namespace gputrain::nn {

// `width` and `depth` multiply the channels and the numbers of blocks of EfficientNet-B0.
Layer efficientnet(double width, double depth, const Regularization& regularization);

}  // namespace gputrain::nn
