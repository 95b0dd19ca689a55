// Gives every op the kernel that runs it: one of cuDNN's or cuBLASLt's for a product or for attention, and
// otherwise one from the table of kernels.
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

// Returns an entry for each op of `program`, which it first fuses further where the libraries allow it. It
// adds workspaces to `graph`. `libraries` must outlive the result.
std::vector<LoweredOp> lower(Graph& graph, Program& program, const CudaOptions& options, Libraries& libraries,
                             Tuner& tuner);

}  // namespace gputrain::nn::cuda
