// The data and the model of a run, read and checked against each other.
#pragma once

#include "runtime/run/resume.hpp"

namespace gputrain {

struct RunInputs {
  Dataset dataset;
  std::optional<TensorFile> weights;  // to start from

  // A resumed run needs no model.weights, and scales its data as it did before. Throws InputError.
  static RunInputs load(const Settings& settings, const std::optional<ResumePoint>& resume_point);

  // Returns the model's tensors. Lets go of the weights, and may add a note. Throws InputError.
  nn::Parameters check(const Settings& settings, std::span<const int> batches);
};

}  // namespace gputrain
