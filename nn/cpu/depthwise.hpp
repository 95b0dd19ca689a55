// Depthwise convolutions on the CPU. As matrix products they would be one tiny product for each channel, so
// they are plain loops over the channels instead.
#pragma once

#include "nn/cpu/kernel.hpp"
#include "nn/graph/layer_ops.hpp"

namespace gputrain::nn::cpu {

void depthwise(const Conv& op, const Context& ctx);
void depthwise(const ConvInputGrad& op, const Context& ctx);
void depthwise(const ConvWeightGrad& op, const Context& ctx);

}  // namespace gputrain::nn::cpu
