// Implements `gputrain model`, which lists a model's layers and tensors without running it.
#pragma once

#include "runtime/run/memory_plan.hpp"

namespace gputrain {

// What a training step needs on the rank that needs the most.
struct StepMemory {
  nn::MemoryEstimate estimate;
  std::string backend, precision;
  int ranks = 1, passes = 1;
};

struct ModelSummary {
  TracedModel model;
  nn::Dims input;                    // The shape of one sample, as PyTorch would give it.
  std::vector<std::string> notes;    // Remarks for the user, such as what was assumed.
  std::optional<StepMemory> memory;  // Only a config that can train has this.
};

// Both functions throw InputError.

// Summarises a config's model. It reads the data, which decides the shapes of the input and the output.
ModelSummary summarize_model(const Config& config);

// Summarises a built-in model, a run folder or a weights file. `with_flags` applies the command line's --set.
ModelSummary summarize_model(const std::string& name_or_run, const std::function<Config(Config)>& with_flags);

std::string to_json(const ModelSummary& summary);
std::string describe(const ModelSummary& summary);

}  // namespace gputrain
