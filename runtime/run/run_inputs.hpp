// Loads a run's data and starting weights, and checks that the model fits both.
#pragma once

#include "runtime/devices/task_devices.hpp"
#include "runtime/run/resume.hpp"

namespace gputrain {

struct RunInputs {
  // A resumed run keeps the defaults that it began with. `fit` adds the defaults that depend on the data.
  Settings settings;
  Dataset dataset;
  std::optional<TensorFile> weights;  // The file in model.weights.

  // Returns how the data is to be loaded. A resumed run ignores model.weights, and prepares its data as the
  // checkpoint says. Throws InputError, as do the functions below.
  static DataRequest request_for(const Settings& settings, const std::optional<ResumePoint>& resume_point);
  static RunInputs load(const Settings& stated, const DataRequest& request);

  // Completes the settings for a run on these devices.
  void fit(std::span<const TaskDevices> tasks);

  // Returns whether the model has over twice as many values as `weights` has.
  bool outgrows_its_weights() const;
  // Checks the model and returns its parameters. It closes `weights`, and may add notes to the data set's.
  nn::Parameters check(std::span<const int> batches, const std::optional<ResumePoint>& resume_point);
};

// Makes the checks of runs that will start later, and writes nothing. Consecutive runs on the same data load
// it only once.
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
