// Judges whether the gradients can travel without holding up the step, and shortens the part that cannot.
#pragma once

#include "nn/step/recipe.hpp"
#include "nn/step/step_graph.hpp"

namespace gputrain::nn {

// Returns whether the backward pass takes long enough to hide an exchange in that type on the recipe's link.
// All ranks get the same answer.
bool hides_exchange(const Recipe& recipe, DType type);

// A token embedding's gradient is the last that the backward pass completes, so nothing hides its exchange.
// But the lookup adds only one row for each token. The ranks can gather those rows and each add them all,
// while the rest of the gradient, such as a tied head's part, is summed early.
struct RowExchange {
  Program gather;  // It comes after the other exchanges.
  Op add;          // It comes when the sums of the buckets are in place.
  // Whether the last bucket has anything to sum but the rows. If so, that is complete early.
  bool needs_sum = false;
};

// Removes the lookup's gradient from a step's last pass, if exchanging its rows is faster.
std::optional<RowExchange> take_row_exchange(Program& ops, const Recipe& recipe, StepGraph& step);

}  // namespace gputrain::nn
