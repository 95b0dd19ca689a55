// Rewrites a program into the ops of the CUDA back end, with as few passes over memory as possible.
#pragma once

#include <functional>

#include "nn/passes/rewriter.hpp"

namespace gputrain::nn {

struct FusedPrograms {
  std::vector<Program> programs;  // One for each of the graph's.
  // Derives lasting tensors from those that only the host writes. It must run after each such write.
  Program preparation;
};

// Fuses all programs of `graph`, and adds the buffers that the new ops need to it.
FusedPrograms fuse(Graph& graph, const FusionOptions& options);

// Lets a convolution compute the statistics of the batch norm after it, wherever `has_kernel` says that it
// can. `program` is a result of `fuse`.
Program fuse_stats(Graph& graph, Program program,
                   const std::function<bool(const ConvWithStats&)>& has_kernel);

// The rest are stages of `fuse`, each in a file of its own.

// Replaces every Pointwise and ScaleChannels, and their gradients, by the ops of a Chain.
Program fuse_chains(Graph& graph, const Program& program, const FusionOptions& options);

// Joins each gated linear unit with the adapters around it.
Program fuse_adapters(Graph& graph, const Program& program, const FusionOptions& options);

// Lets each linear layer of a single generated token do the work on both of its sides.
Program fuse_vector_products(Graph& graph, const Program& program, const FusionOptions& options);

// Moves the products that are marked for it to fp8. Each operand gets one scale, from its largest value in
// this very pass, so there is no state to save. Inputs and weights become e4m3, and gradients e5m2.
void quantize_products(Graph& graph, FusedPrograms& fused);

// Tensor cores need channels in multiples of eight, and images have one or three. This pass moves
// neighbouring pixels into the channels of such a convolution's input, and rearranges its weights to match.
Program unfold_thin_convolutions(Graph& graph, const Program& program);

}  // namespace gputrain::nn
