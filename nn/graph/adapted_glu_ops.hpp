// A gated linear unit that also does the work of the adapters on both of its sides. Their products are thin,
// so as kernels of their own they would only read and write the widest activations several times more.
#pragma once

#include "nn/graph/layer_ops.hpp"

namespace gputrain::nn {

// y = glu(x + inner * transposed(b)), and next_inner = y * transposed(next_a). All are in bf16. If `inner`
// has twice the adapters' rank, its halves belong to the gate and to the value, and b is block diagonal.
struct AdaptedGlu {
  static constexpr auto name = "adapted_glu";
  // A thread block takes a slab of channels, and walks over its range of positions a tile at a time.
  static constexpr int slab_channels = 256, tile_positions = 16, max_rank = 32;

  Tensor x, inner, b, next_a, y, next_inner;
  ActivationKind activation = ActivationKind::silu;  // This or gelu_tanh.
  int ranges = 1;
  Tensor partials;  // Each slab's part of next_inner.
  Tensor largest;   // As in Glu.

  int rank() const { return next_a.shape.n; }
  int padded_rank() const { return round_up(rank(), 16); }
  int slabs() const { return ceil_div(y.shape.c, slab_channels); }
  int tiles() const { return static_cast<int>(ceil_div<std::int64_t>(y.shape.pixels(), tile_positions)); }
  Access access() const { return {{x, inner, b, next_a}, {y, next_inner, partials, largest}}; }
};

// dy lacks the term that comes through next_inner. y is computed again, so it need not be kept.
struct AdaptedGluGrad {
  static constexpr auto name = "adapted_glu_grad";
  AdaptedGlu forward;
  Tensor dy, dnext_inner, dx, dinner, db, dnext_a;
  int ranges = 1;
  Tensor partials;         // Each slab's part of dinner.
  Tensor weight_partials;  // Each range's part of db and dnext_a.
  Tensor largest;

  Access access() const {
    return {{forward.x, forward.inner, forward.b, forward.next_a, dy, dnext_inner},
            {dx, dinner, db, dnext_a, partials, weight_partials, largest}};
  }
};

}  // namespace gputrain::nn
