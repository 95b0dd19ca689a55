// Brings each page into the arena just before it is read, from the host's memory or from the other ranks.
#pragma once

#include "nn/graph/collective.hpp"
#include "nn/graph/graph.hpp"

namespace gputrain::nn {

// Marks the start of a backward pass, for which the pages are fetched a second time. All ranks' programs with
// the same `kind` must have the same exchanges.
struct Refetch {
  static constexpr auto name = "refetch";
  int kind = 0;
  static Access access() { return {}; }
};

// Applies `recompute` to each program, and then inserts its fetches. If pages are divided, all ranks must
// call this together, since their programs may differ and their collectives must not.
std::vector<Program> recompute_and_fetch(const Graph& graph, std::vector<Program> programs,
                                         const Collective* collective = nullptr);

}  // namespace gputrain::nn
