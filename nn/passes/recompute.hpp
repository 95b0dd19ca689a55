// Saves memory by computing most activations a second time, just before the backward pass needs them.
#pragma once

#include "nn/graph/graph.hpp"

namespace gputrain::nn {

// Marks the end of a forward pass whose activations are to be recomputed.
struct Recompute {
  static constexpr auto name = "recompute";
  static Access access() { return {}; }
};

// Cuts the forward pass before a Recompute into blocks, keeps what passes between them, and repeats each
// block's ops. A program without that mark is returned as it is. This comes after fusion, so a repeated op is
// the same kernel with the same random keys.
Program recompute(const Graph& graph, const Program& program);

}  // namespace gputrain::nn
