// Reverse-mode differentiation of a list of layer ops into another list.
#pragma once

#include "nn/graph/graph.hpp"

namespace gputrain::nn {

struct Backward {
  Program ops;
  Tensor dinput;
};

// A parameter's gradient goes to the parameter's offset in `gradients`. The gradient of `input` is computed
// only if that tensor is given.
Backward differentiate(Graph& graph, const Program& forward, const Tensor& output, const Tensor& doutput,
                       const Tensor& gradients, const Tensor& input = {});

}  // namespace gputrain::nn
