// Rewrites a program into the ops of the CUDA back end, with as few passes over memory as possible.
#pragma once

#include <functional>

#include "nn/graph/fused_ops.hpp"
#include "nn/graph/graph.hpp"

namespace gputrain::nn {

struct FusionOptions {
  bool enabled = true;      // If false, ops are still translated for the GPU, but none are joined.
  int multiprocessors = 1;  // The GPU's, which sets the number of blocks in a reduction.
};

// Adds the buffers that the new ops need to `graph`.
Program fuse(Graph& graph, const Program& program, const FusionOptions& options);

// Lets a convolution compute the statistics of the batch norm after it, wherever `has_kernel` says that it
// can. `program` is a result of `fuse`.
Program fuse_moments(Graph& graph, Program program,
                     const std::function<bool(const ConvMoments&)>& has_kernel);

}  // namespace gputrain::nn
