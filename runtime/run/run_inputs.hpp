// Loads a run's data and starting weights, and checks that the model fits both.
#pragma once

#include "runtime/devices/task_devices.hpp"
#include "runtime/run/resume.hpp"

namespace gputrain {

struct RunInputs {
  Settings settings;  // With the batch size fitted to the data.
  Dataset dataset;
  std::optional<TensorFile> weights;  // The file in model.weights.

  // Returns how the data is to be loaded. A resumed run ignores model.weights, and prepares its data as the
  // checkpoint says. Throws InputError, as do the functions below.
  static DataRequest request_for(const Settings& settings, const std::optional<ResumePoint>& resume_point);
  static RunInputs load(const Settings& settings, const DataRequest& request);

  // Checks the model and returns its parameters. It closes `weights`, and may add notes to the data set's.
  nn::Parameters check(std::span<const int> batches);
};

// Makes the checks of a run that will start later, and returns its resolved config. It writes nothing. An
// empty path stands for a folder that has yet to be made. Throws InputError.
std::string check_run(const Settings& settings, std::span<const TaskDevices> tasks, const fs::path& folder,
                      const TrainOptions& options);

// Returns a warning for each file or folder that the settings name as an input, and that does not exist.
std::vector<std::string> find_missing_inputs(const Settings& settings);

}  // namespace gputrain
