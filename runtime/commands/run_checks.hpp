// Checks and prepares runs that will start later: in a sweep, in a Slurm job, or after a dry run.
#pragma once

#include "runtime/run/run_inputs.hpp"

namespace gputrain {

// It writes nothing. Consecutive runs on the same data load that only once.
class RunChecker {
 public:
  // Begins the checks of a run. An empty path stands for a folder that has yet to be made. Throws InputError.
  const RunInputs& load(const Settings& settings, const fs::path& folder, const TrainOptions& options);
  // Completes them, fits the inputs' settings, and returns the run's resolved config. Throws InputError.
  std::string check(std::span<const TaskDevices> tasks);

 private:
  std::optional<fs::path> resumed_folder_;
  std::optional<ResumePoint> checkpoint_;
  std::optional<RunInputs> inputs_;
  Properties source_;  // The settings from which `inputs_` has its data.
};

// Returns a warning for each file or folder that the settings name as an input, and that does not exist.
std::vector<std::string> find_missing_inputs(const Settings& settings);

// Downloads the weights and the tokenizers that the settings name on the Hub. Throws InputError.
void fetch_sources(const Settings& settings);

}  // namespace gputrain
