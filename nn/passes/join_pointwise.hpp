// Joins neighbouring pointwise ops of a forward pass into one Pointwise op, before it is differentiated.
#pragma once

#include <functional>

#include "nn/core/registry.hpp"
#include "nn/graph/builder.hpp"
#include "nn/graph/layer_ops.hpp"

namespace gputrain::nn {

// An op that is in this table can be written as a Pointwise.
inline Registry<std::function<Pointwise(const Op&)>>& pointwise_table() {
  static Registry<std::function<Pointwise(const Op&)>> table("pointwise form");
  return table;
}

inline Pointwise single_step(const Tensor& x, const Tensor& y, const PointwiseStep& step,
                             const Tensor& keys = {}) {
  return {x, keys, y, {x.shape.c, 1, {step}}};
}

// A pointwise op with no neighbour to be fused with is left as it is, and so keeps its own kernel.
void join_pointwise(Forward& forward);

}  // namespace gputrain::nn
