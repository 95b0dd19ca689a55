// From settings and data to what nn/ needs for one rank.
#pragma once

#include <span>

#include "nn/step/recipe.hpp"
#include "runtime/data/dataset.hpp"
#include "runtime/run/trainer_state.hpp"

namespace gputrain {

struct Timeline {
  std::int64_t steps_per_epoch = 1, total_steps = 1, steps_per_validation = 1;

  // Of a step, both counted from 1.
  std::int64_t epoch_of(std::int64_t step) const { return (step - 1) / steps_per_epoch + 1; }
};

Timeline timeline_of(const Settings& settings, const nn::DataLayout& data);

// "completed" or "stopped_early"; empty while there is more to train.
std::optional<std::string> end_of(const TrainerState& trainer_state, const Settings& settings,
                                  const Timeline& timeline);

nn::Schedule schedule_of(const ScheduleSettings& settings, const Timeline& timeline);

// `batches` holds every rank's share.
nn::Recipe make_recipe(const Settings& settings, const DataDescription& data, const std::string& precision,
                       std::span<const int> batches, int rank);

// Builds each rank's step without running it, and returns the model's tensors. Throws InputError.
nn::Parameters check_model(const Settings& settings, const DataDescription& data,
                           std::span<const int> batches);

}  // namespace gputrain
