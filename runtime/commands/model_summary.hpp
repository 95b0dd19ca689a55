// Implements `gputrain model`, which lists a model's layers and tensors without running it.
#pragma once

#include "runtime/run/memory_plan.hpp"

namespace gputrain {

// What a training step needs on each rank.
struct StepMemory {
  std::vector<RankMemory> ranks;
  Plan plan;
  std::string precision;
  Settings fitted;

  // Returns false if a GPU of unlimited size stands in for those that the config selects.
  bool is_for_real_devices() const {
    return !plan.ranks.front().gpu || !plan.ranks.front().gpu->uuid.empty();
  }
};

struct ModelSummary {
  TracedModel model;
  nn::Dims input;                    // The shape of one sample, as PyTorch would give it.
  std::vector<std::string> notes;    // Remarks for the user, such as what was assumed.
  std::optional<StepMemory> memory;  // Only a config that can train has this.
};

// Both functions throw InputError.

// Summarises a config's model. It reads the data, which decides the shapes of the input and the output.
// The step is planned for `machine`, or else for this one.
ModelSummary summarize_model(const Config& config, const std::optional<Inventory>& machine = std::nullopt);

// Summarises a built-in model, a run folder or a weights file. `with_flags` applies the command line's --set.
ModelSummary summarize_model(const std::string& name_or_run, const std::function<Config(Config)>& with_flags);

// Adds each rank's need of memory to a plan, and a warning if it is too much, as far as the config alone
// settles that.
void add_memory_needs(const Config& config, Plan& plan);

std::string to_json(const ModelSummary& summary);
std::string describe(const ModelSummary& summary);

}  // namespace gputrain
