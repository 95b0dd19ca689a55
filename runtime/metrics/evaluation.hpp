// What `gputrain eval` prints.
#pragma once

#include "runtime/metrics/eval_stats.hpp"

namespace gputrain {

struct Evaluation {
  EvalStats stats;
  DataDescription data;
  nn::LossKind loss;

  // None for a regression. With bce, every output is one of two.
  std::vector<std::string> class_names() const;
};

std::string to_json(const Evaluation& evaluation);
std::string describe(const Evaluation& evaluation);

// A table's target column, or else "output" and the number.
std::string output_name(const DataDescription& data, std::size_t channel);

}  // namespace gputrain
