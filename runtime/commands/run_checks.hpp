// Checks and prepares runs that will start later: in a sweep, in a Slurm job, or after a dry run.
#pragma once

#include "runtime/run/run_inputs.hpp"

namespace gputrain {

// It writes nothing. Consecutive runs on the same data load that only once.
class RunChecker {
 public:
  // Returns the run's resolved config. An empty path stands for a folder that has yet to be made. Throws
  // InputError.
  std::string check(const Settings& settings, std::span<const TaskDevices> tasks, const fs::path& folder,
                    const TrainOptions& options);
  // Returns the inputs of the run that was checked last.
  const RunInputs& inputs() const { return *inputs_; }

 private:
  void load(const Settings& settings, const std::optional<ResumePoint>& checkpoint);

  std::optional<RunInputs> inputs_;
  Properties source_;  // The settings from which `inputs_` has its data.
};

// Returns a warning for each file or folder that the settings name as an input, and that does not exist.
std::vector<std::string> find_missing_inputs(const Settings& settings);

// Downloads the weights and the tokenizers that the settings name on the Hub. Throws InputError.
void fetch_sources(const Settings& settings);

}  // namespace gputrain
