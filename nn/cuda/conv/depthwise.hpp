// Depthwise convolutions by kernels of our own, which the tuner times against cuDNN's. They need no
// particular GPU, and their results repeat bit for bit.
#pragma once

#include "nn/cuda/cudnn_cublas/convolution.hpp"

namespace gputrain::nn::cuda {

// These kernels are for square windows of 3, 5 or 7 with a stride of 1 or 2, on channels in multiples of 4.
// Returns nothing for any other convolution.
std::optional<LibraryKernel> depthwise_by_strips(const Convolution& conv);
// These slower kernels serve every depthwise convolution.
LibraryKernel depthwise_by_pixels(const Convolution& conv);

// The rest is what both kinds share. Kernels read the weight from the workspace, in f32 and with its channels
// last.

// `flips` turns each filter by 180 degrees.
void stage_depthwise_weight(const Convolution& conv, bool flips, const Operands& operands,
                            cudaStream_t stream);
// Adds up that many gradients of the weight, which lie in the workspace in that same order.
void sum_depthwise_gradients(const Convolution& conv, int count, const Operands& operands,
                             cudaStream_t stream);

}  // namespace gputrain::nn::cuda
