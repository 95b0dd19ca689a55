// Compiles a recipe into the programs of a training step and of a validation.
#pragma once

#include "nn/step/step_graph.hpp"

namespace gputrain::nn {

// Returns how this rank draws its training rows from the whole training set.
Sampling training_sampling(const Recipe& recipe);

// Throws ModelError if the model does not fit the data or the batch.
StepGraph build_step_graph(const Recipe& recipe);

}  // namespace gputrain::nn
