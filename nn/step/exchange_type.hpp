// Judges whether the gradients can travel in f32 without holding up the step.
#pragma once

#include "nn/step/recipe.hpp"

namespace gputrain::nn {

// Returns whether the backward pass takes long enough to hide an exchange in f32 on the recipe's link. All
// ranks get the same answer.
bool hides_exchange_in_f32(const Recipe& recipe);

}  // namespace gputrain::nn
