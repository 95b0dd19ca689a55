// Fuses each run of pointwise ops with the ops around it, forwards and backwards.
#pragma once

#include "nn/passes/rewriter.hpp"

namespace gputrain::nn {

// Replaces every Pointwise and ScaleChannels, and their gradients, by the ops of a Chain.
Program fuse_chains(Graph& graph, const Program& program, const FusionOptions& options);

}  // namespace gputrain::nn
