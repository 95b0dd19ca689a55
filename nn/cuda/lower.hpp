// Gives every fused op the kernel that runs it.
#pragma once

#include <functional>
#include <optional>

#include "nn/cuda/convolution.hpp"
#include "nn/cuda/fused_ops.hpp"
#include "nn/cuda/kernels/kernels.hpp"
#include "nn/cuda/matmul.hpp"

namespace gputrain::nn::cuda {

// Each starts when it is first needed, which spares a model without convolutions the start of cuDNN.
struct Libraries {
  std::optional<Cudnn> cudnn;
  std::optional<Cublas> cublas;
};

struct Task {
  Access access;  // the op's, and its workspace
  std::function<void(const Context&)> enqueue;
};

// Adds workspaces to `graph`, and fuses further where the libraries turn out to allow it.
// The tasks use `libraries`.
std::vector<Task> lower(Graph& graph, FusedProgram& program, const CudaOptions& options, Libraries& libraries,
                        Tuner& tuner);

}  // namespace gputrain::nn::cuda
