// An op with its kernel chosen, and the libraries that such kernels come from.
#pragma once

#include <functional>
#include <optional>

#include "nn/cuda/cudnn_cublas/convolution.hpp"
#include "nn/cuda/cudnn_cublas/cudnn_attention.hpp"
#include "nn/cuda/kernel.hpp"

namespace gputrain::nn::cuda {

// Each library starts when it is first needed, which spares a model without convolutions the start of cuDNN.
struct Libraries {
  std::optional<Cudnn> cudnn;
  std::optional<Cublas> cublas;
  std::map<std::string, std::optional<AttentionPlan>> attention;  // By the description of the problem.
  bool has_noted_own_attention = false;
};

struct LoweredOp {
  Access access;  // Includes the kernel's workspace.
  std::function<void(const Context&)> enqueue;
};

}  // namespace gputrain::nn::cuda
