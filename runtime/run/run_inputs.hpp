// Loads a run's data and starting weights, and checks that the model fits both.
#pragma once

#include "runtime/devices/select.hpp"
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

// Returns whether the batch can be divided among these devices, and the step fits on them. Unless
// `may_fetch`, `auto` neither offloads nor shards the weights for that.
bool can_train(const Settings& stated, const DataDescription& data, std::span<const TaskDevices> tasks,
               bool may_fetch);

}  // namespace gputrain
