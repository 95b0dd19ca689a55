// Moves the products that are marked for it to 8 bits. Each operand gets one scale, from its largest value in
// this very pass, so there is no state to save. Inputs and weights become e4m3, and gradients e5m2.
#pragma once

#include "nn/graph/graph.hpp"

namespace gputrain::nn {

Program quantize_products(Graph& graph, const Program& program);

}  // namespace gputrain::nn
