// Follows train.monitor from one validation to the next: the best weights, the patience and the plateau
// schedule.
#pragma once

#include "runtime/config/settings.hpp"
#include "runtime/data/dataset.hpp"
#include "runtime/run/trainer_state.hpp"

namespace gputrain {

// `name` is that of a figure in metrics.jsonl, such as val_loss.
bool is_better_lower(const std::string& name);

// Throws InputError if the data has no such figure, or if there is no validation set for what needs one.
void check_monitor(const Settings& settings, const nn::DataLayout& layout);

// Makes it the state's latest validation. Throws InputError if it lacks the monitored figure.
void record_validation(Validation validation, const Settings& settings, TrainerState& state);

}  // namespace gputrain
