// Attention by kernels of our own, for where cuDNN's cannot run or are slower. They work in tiles, never
// store the scores, skip the tiles outside a document or a window, and repeat bit for bit.
#pragma once

#include "nn/cuda/kernel.hpp"
#include "nn/graph/attention_ops.hpp"

namespace gputrain::nn::cuda {

// These compute the gradient, or `grad.forward` if dy is absent. They leave out the samples before
// `*first_sample`, which lies on the device and may be null. The second uses the tensor cores.
void launch_plain_attention(const AttentionGrad& grad, const int* first_sample, const Context& ctx);
void launch_mma_attention(const AttentionGrad& grad, const int* first_sample, const Context& ctx);
bool suits_mma_attention(const Attention& op);
// This needs an op for which suits_hopper_grad() holds.
void launch_hopper_attention_grad(const AttentionGrad& grad, const Context& ctx);

}  // namespace gputrain::nn::cuda
