// Computes the figures of a validation as scikit-learn does. A figure that is not defined is left out.
#pragma once

#include "runtime/metrics/scores.hpp"

namespace gputrain {

using Figures = std::map<std::string, double>;  // By name, such as "f1".

// Returns the figures of one class, label or target.
Figures figures_of_output(const Scores& scores, const nn::DataLayout& layout, std::size_t output);
// Returns those of the whole set, with the accuracies.
Figures overall_figures(const Scores& scores, const nn::DataLayout& layout);

// The public Validation has three figures as fields of their own, and the others in a map. Only these two
// functions know which. The first returns all figures but the loss.
Figures all_figures(const Validation& validation);
Validation with_figures(Validation validation, Figures figures);

}  // namespace gputrain
