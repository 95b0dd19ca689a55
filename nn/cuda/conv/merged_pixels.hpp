// cuDNN's fast kernels take 64 channels at a time, so they waste most of their work on fewer. Several
// neighbouring pixels of a row can be read as one pixel with that many times the channels, which moves no
// activation. A convolution on such merged pixels needs only a rearranged weight, some of it zeros.
#pragma once

#include "nn/cuda/cudnn_cublas/convolution.hpp"

namespace gputrain::nn::cuda {

// Returns the convolution that computes the same on pixels merged by `factor`, if that might be faster.
std::optional<Convolution> merge_pixels(const Convolution& conv, int factor);

// Turns a kernel for `merged` into one for `conv`.
LibraryKernel through_merged_pixels(const Convolution& conv, const Convolution& merged,
                                    const LibraryKernel& kernel);

}  // namespace gputrain::nn::cuda
