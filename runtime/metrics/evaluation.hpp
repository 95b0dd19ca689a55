// Formats the result of `gputrain eval`, as text or JSON.
#pragma once

#include "runtime/metrics/eval_stats.hpp"

namespace gputrain {

struct Evaluation {
  EvalStats stats;
  DataDescription data;

  // Returns no names for a regression, and "0" and "1" for labels.
  std::vector<std::string> class_names() const;
};

std::string to_json(const Evaluation& evaluation);
std::string describe(const Evaluation& evaluation);
// Returns the same without the confusion matrix.
std::string describe_figures(const Evaluation& evaluation);

// Returns the name of a table's target column, or for other data a name like "output_0".
std::string output_name(const DataDescription& data, std::size_t channel);

}  // namespace gputrain
