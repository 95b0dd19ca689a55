// Implements `gputrain predict`.
#pragma once

#include "runtime/commands/inference/inference.hpp"

namespace gputrain {

// The flags of the same names.
struct PredictOptions {
  std::optional<fs::path> output;
  std::optional<int> top;
  bool json = false;
};

// Writes the predictions as they come, in the form that the output's name asks for. Returns them as a table
// if they go neither to a file nor as JSON to stdout. Throws InputError, before anything is computed, if the
// model's outputs cannot take that form.
std::string predict(const Inference& inference, const PredictOptions& options);

}  // namespace gputrain
