// Rewrites a program into the ops of the CUDA back end, with as few passes over memory as possible.
#pragma once

#include <functional>

#include "nn/passes/rewriter.hpp"

namespace gputrain::nn {

// Adds the buffers that the new ops need to `graph`.
Program fuse(Graph& graph, const Program& program, const FusionOptions& options);

// Lets a convolution compute the statistics of the batch norm after it, wherever `has_kernel` says that it
// can. `program` is a result of `fuse`.
Program fuse_stats(Graph& graph, Program program,
                   const std::function<bool(const ConvWithStats&)>& has_kernel);

}  // namespace gputrain::nn
