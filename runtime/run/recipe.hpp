// Turns the settings and the data into what nn/ needs: a rank's Recipe, the schedule, and the length of the
// run.
#pragma once

#include <span>

#include "nn/step/recipe.hpp"
#include "runtime/config/settings.hpp"
#include "runtime/data/load_dataset.hpp"

namespace gputrain {

struct Timeline {
  std::int64_t steps_per_epoch = 1, total_steps = 1, steps_per_log = 1;
  std::optional<std::int64_t> steps_per_validation;  // Empty if there is no validation set.

  // Returns the epoch that a step belongs to. Both count from 1.
  std::int64_t epoch_of(std::int64_t step) const { return (step - 1) / steps_per_epoch + 1; }
};

Timeline timeline_of(const Settings& settings, const nn::DataLayout& data);

nn::Schedule schedule_of(const ScheduleSettings& settings, const Timeline& timeline);

// `batches` holds the batch size of every rank.
nn::Ranks ranks_of(const TrainSettings& train, std::span<const int> batches, int rank);
nn::Recipe make_recipe(const Settings& settings, const DataDescription& data, const std::string& precision,
                       std::span<const int> batches, int rank);

// A model's forward pass for one sample, as it runs outside training.
struct TracedModel {
  nn::Parameters parameters;
  nn::Tensor input;
  nn::Forward forward;
};

// Throws InputError if the model does not fit the shapes.
TracedModel trace_model(const Settings& settings, const nn::DataLayout& layout);

// Throws InputError if a name in model.freeze or optimizer.groups matches no parameter.
void check_name_patterns(const Settings& settings, const nn::Parameters& parameters);

// Builds each rank's step without running it, and returns the model's parameters. Throws InputError.
nn::Parameters check_model(const Settings& settings, const DataDescription& data,
                           std::span<const int> batches);

}  // namespace gputrain
