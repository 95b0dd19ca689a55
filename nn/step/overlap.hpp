// Judges whether the gradients can travel without holding up the step.
#pragma once

#include "nn/step/recipe.hpp"

namespace gputrain::nn {

// Returns whether the backward pass takes long enough to hide an exchange in that type on the recipe's link.
// All ranks get the same answer.
bool hides_exchange(const Recipe& recipe, DType type);

}  // namespace gputrain::nn
