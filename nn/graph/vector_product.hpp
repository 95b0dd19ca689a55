// The linear layer of a single token. Generating is bound by the number of kernels as much as by reading the
// weights, so this one also does the work on both of its sides.
#pragma once

#include "nn/graph/layer_ops.hpp"

namespace gputrain::nn {

// y = weight * x + bias + b * inner + residual, where b and inner belong to an adapter. All but the first
// term may be absent, and the weight is frozen. If `norm` has a result, that is x, and it is computed here
// without being stored.
struct VectorProduct {
  static constexpr auto name = "vector_product";
  static constexpr std::size_t most_input_bytes = 47 << 10;  // x must fit in a block's shared memory.

  Linear linear;
  Tensor b, inner, residual;
  LayerNorm norm;

  Tensor source() const { return norm.y ? norm.x : linear.x; }
  Access access() const {
    return {{source(), norm.weight, norm.bias, linear.weight, linear.bias, b, inner, residual}, {linear.y}};
  }
};

}  // namespace gputrain::nn
