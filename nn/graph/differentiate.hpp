// Reverse-mode differentiation of a list of layer ops into another list.
#pragma once

#include <set>

#include "nn/graph/graph.hpp"

namespace gputrain::nn {

struct Backward {
  Program ops;
  Tensor dinput;
};

// A parameter's gradient goes to the parameter's offset in `gradients`. The gradient of `input` is computed
// only if that tensor is given. The slots of parameters at the `frozen` offsets are written only where that
// is free.
Backward differentiate(Graph& graph, const Program& forward, const Tensor& output, const Tensor& doutput,
                       const Tensor& gradients, const Tensor& input = {},
                       const std::set<std::int64_t>& frozen = {});

}  // namespace gputrain::nn
