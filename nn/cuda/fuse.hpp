// Rewrites a program into the ops of the CUDA back end, with as few passes over memory as it can.
#pragma once

#include "nn/cuda/fused_ops.hpp"
#include "nn/graph/graph.hpp"

namespace gputrain::nn::cuda {

struct FusionOptions {
  bool enabled = true;  // otherwise every op stands alone
  int multiprocessors = 1;
};

// Adds the buffers that it needs to `graph`.
FusedProgram fuse(Graph& graph, const Program& program, const FusionOptions& options);

}  // namespace gputrain::nn::cuda
