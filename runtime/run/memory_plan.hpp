// Fits a run to its devices' memory before it starts, and says what would help if that fails.
#pragma once

#include <gputrain/devices.hpp>

#include "nn/step/memory_estimate.hpp"
#include "runtime/run/recipe.hpp"

namespace gputrain {

// Returns the sets of savings that have all of `given` and any of `open`, from the fastest to the one that
// needs the least on a device.
std::vector<nn::Savings> savings_by_cost(const nn::Savings& open, const nn::Savings& given);
// Returns those that a run's settings and devices allow.
std::vector<nn::Savings> savings_for(const Settings& settings, const DataDescription& data, const Plan& plan);

// Returns the recipe that a rank would have if its device were idle.
nn::Recipe recipe_of(const Settings& settings, DataDescription data, const Plan& plan, const RankPlan& rank);
// Returns the bytes that the ranks of this one's node may offload together.
std::size_t offload_room(const RankPlan& rank);

// Returns a CPU rank's part of its node's memory. Under the limit of a container or a Slurm job, a `modest`
// part leaves a third of that for the data and for the copies that a save makes.
std::size_t room_on_cpu(const Plan& plan, const RankPlan& rank, bool modest);

struct Fitted {
  Settings settings;
  bool fits = false;
  bool is_valid = true;  // If false, the step cannot be built, and check_model says why.
};

// Returns the fastest settings that fit, among those that the keys with `auto` allow. They depend on the
// GPUs' whole memory and not on what is free, so the same machine always gets the same ones. If none fit,
// it returns those that need the least on a device, among those that the host's memory allows.
Fitted fit_to_memory(const Settings& settings, const DataDescription& data, const Plan& plan);

// Returns how the step saves memory, such as "4 passes and train.recompute".
std::string describe_savings(const TrainSettings& train);
// Returns the line that says what `auto` has chosen and why, or nothing if it has changed nothing.
std::optional<std::string> describe_choice(const Settings& stated, const Settings& fitted,
                                           const DataDescription& data, const Plan& plan);

struct RankMemory {
  nn::MemoryEstimate needed;
  std::size_t available = 0;  // The bytes that its device would have for tensors if it were idle.
  // What all ranks of its node offload, and the most that they may.
  std::size_t needed_on_host = 0, available_on_host = 0;

  bool fits_on_host() const { return needed_on_host <= available_on_host; }
  // The libraries' workspaces are a guess, and may turn out to be smaller.
  bool may_fit_on_device() const { return needed.total() - needed.workspaces <= available; }
  bool may_fit() const { return may_fit_on_device() && fits_on_host(); }
  bool fits() const { return needed.total() <= available && fits_on_host(); }
};

// Returns an entry for each rank. Throws nn::ModelError.
std::vector<RankMemory> memory_of_ranks(const Settings& settings, const DataDescription& data,
                                        const Plan& plan);

// Returns a clause such as "the step needs 2 GiB, and GPU 0 has room for 1 GiB".
std::string describe_shortage(const RankMemory& memory, const RankPlan& rank);

struct DoesNotFit : RunError {
  using RunError::RunError;
};

// Throws DoesNotFit with what would help, if the run cannot fit whatever its kernels take. `fitted` is what
// fit_to_memory has made of `stated`.
void refuse_misfit(const Settings& stated, const Fitted& fitted, const DataDescription& data,
                   const Plan& plan);

// Returns the message for a step that its device has refused. `room` is a clause that says how much memory
// there is.
std::string explain(const nn::OutOfMemory& error, const nn::Recipe& recipe, const std::string& room);

struct InferenceFit {
  int rows = 1;
  bool offloads = false;
};

// Returns the rows that each rank's forward pass should take in the memory that is free now, as
// nn::rows_to_infer does, and whether the weights must be offloaded. The memory is divided among `trainers`.
InferenceFit fit_inference(const Settings& settings, DataDescription data, const std::string& precision,
                           const Plan& plan, std::optional<int> wanted = std::nullopt, int trainers = 1);

}  // namespace gputrain
