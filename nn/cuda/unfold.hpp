// Tensor cores want channels in eights, and images have one or three. This moves neighbouring pixels into the
// channels of such a convolution's input, and rearranges its weights to match.
#pragma once

#include "nn/cuda/fused_ops.hpp"
#include "nn/graph/graph.hpp"

namespace gputrain::nn::cuda {

FusedProgram unfold_thin_convolutions(Graph& graph, const FusedProgram& program);

}  // namespace gputrain::nn::cuda
