// Tensor cores need channels in multiples of eight, and images have one or three. This pass moves
// neighbouring pixels into the channels of such a convolution's input, and rearranges its weights to match.
#pragma once

#include "nn/graph/graph.hpp"

namespace gputrain::nn {

Program unfold_thin_convolutions(Graph& graph, const Program& program);

}  // namespace gputrain::nn
