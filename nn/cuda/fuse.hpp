// Rewrites a program into the ops of the CUDA back end, with as few passes over memory as it can.
#pragma once

#include <functional>

#include "nn/cuda/fused_ops.hpp"
#include "nn/graph/graph.hpp"

namespace gputrain::nn::cuda {

struct FusionOptions {
  bool enabled = true;  // otherwise every op stands alone
  int multiprocessors = 1;
};

// Adds the buffers that it needs to `graph`.
FusedProgram fuse(Graph& graph, const Program& program, const FusionOptions& options);

// Lets the convolutions for which `has_kernel` holds compute the statistics of the batch norm after them.
FusedProgram fuse_moments(Graph& graph, FusedProgram program,
                          const std::function<bool(const ConvMoments&)>& has_kernel);

}  // namespace gputrain::nn::cuda
