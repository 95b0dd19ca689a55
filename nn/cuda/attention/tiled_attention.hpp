// Attention by kernels of our own, for where cuDNN's cannot run.
#pragma once

#include "nn/cuda/kernel.hpp"
#include "nn/graph/attention_ops.hpp"

namespace gputrain::nn::cuda {

// Computes the gradient, or `grad.forward` if dy is absent. It leaves out the samples before `*first_sample`,
// which lies on the device and may be null.
void launch_tiled_attention(const AttentionGrad& grad, const int* first_sample, const Context& ctx);

}  // namespace gputrain::nn::cuda
