// The op that lets one captured step do less work on some batches than on others.
#pragma once

#include "nn/graph/graph.hpp"

namespace gputrain::nn {

// Runs `body` unless the integer `condition` is zero.
struct RunIf {
  static constexpr auto name = "run_if";
  Tensor condition;
  Program body;

  Access access() const {
    Access all{{condition}, {}};
    for (const Op& op : body) all.add(op.access());
    return all;
  }
};

}  // namespace gputrain::nn
