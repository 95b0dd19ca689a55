// Fits a run to its devices' memory before it starts, and says what would fit if it does not.
#pragma once

#include <gputrain/devices.hpp>

#include "nn/step/memory_estimate.hpp"
#include "runtime/run/recipe.hpp"

namespace gputrain {

// Returns the fastest settings that fit, among those that the keys with `auto` allow. They depend on the
// devices' whole memory and not on what is free, so the same machine always gets the same ones. If none fit,
// nothing is turned on, and `accumulate: auto` is the number that needs the least.
Settings fit_to_memory(const Settings& settings, const DataDescription& data, const Plan& plan);

// Returns how the step saves memory, such as "4 passes and train.recompute".
std::string describe_savings(const Settings& fitted);

struct RankMemory {
  nn::MemoryEstimate needed;
  std::size_t available = 0;  // The bytes that its device would have for tensors if it were idle.

  bool fits() const { return needed.total() <= available; }
};

// Returns an entry for each rank. Throws nn::ModelError.
std::vector<RankMemory> memory_of_ranks(const Settings& settings, const DataDescription& data,
                                        const Plan& plan);

// Returns whether the step would fit if every rank's GPU had this one's memory. Throws InputError.
bool fits_in_memory_of(const Gpu& gpu, const Settings& settings, const DataDescription& data, Plan plan);

// Returns the rows that each rank's forward pass should take in the memory that is free now, as
// nn::rows_to_infer does. The memory is divided among `trainers`.
int rows_to_infer(const Settings& settings, DataDescription data, const std::string& precision,
                  const Plan& plan, std::optional<int> wanted = std::nullopt, int trainers = 1);

// Returns the message for a step that does not fit. `room` is a clause that says how much memory there is.
std::string explain(const nn::OutOfMemory& error, const nn::Recipe& recipe, const std::string& room);

}  // namespace gputrain
