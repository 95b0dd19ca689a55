// Loads a run's data and starting weights, and checks that the model fits both.
#pragma once

#include "runtime/run/resume.hpp"

namespace gputrain {

struct RunInputs {
  Dataset dataset;
  std::optional<TensorFile> weights;  // The file in model.weights.

  // A resumed run ignores model.weights, and normalises its data as the checkpoint says. Throws InputError.
  static RunInputs load(const Settings& settings, const std::optional<ResumePoint>& resume_point);

  // Checks the model and returns its parameters. It closes `weights`, and may add a note to the data set's.
  // Throws InputError.
  nn::Parameters check(const Settings& settings, std::span<const int> batches);
};

}  // namespace gputrain
