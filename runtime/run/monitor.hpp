// Follows a run from one validation to the next: its best weights, its plateau schedule, and when it ends.
#pragma once

#include <fmt/format.h>

#include "runtime/base/text.hpp"
#include "runtime/run/checkpoint.hpp"
#include "runtime/run/recipe.hpp"
#include "runtime/run/summary.hpp"

namespace gputrain {

// `name` is that of a figure in metrics.jsonl, such as val_loss.
inline bool is_better_lower(const std::string& name) {
  return name == "val_loss" || name == "val_perplexity" || name == "val_mae";
}

// Returns the monitored figure, negated if lower is better. The loss stands in for the perplexity, since it
// ranks validations alike and cannot overflow.
inline double score_of(const Validation& validation, const Settings& settings) {
  const std::string& name = settings.train.monitor;
  const std::optional<double> value = name == "val_perplexity"
                                          ? validation.loss
                                          : optional_at<double>(validation_line(validation), name.c_str());
  if (!value)
    settings.refuse("train.monitor",
                    fmt::format("is {}, which is not defined on this validation set of {}\nvalidate on more "
                                "samples, of every class, or use val_loss",
                                name, counted(validation.samples, "sample")));
  return is_better_lower(name) ? -*value : *value;
}

// This is PyTorch's ReduceLROnPlateau, with its default threshold.
inline void follow_plateau(double score, int patience, Plateau& plateau) {
  constexpr double threshold = 1e-4;
  if (!plateau.best || score > *plateau.best + threshold * std::abs(*plateau.best)) {
    plateau = {score, 0, plateau.reductions};
  } else if (++plateau.validations > patience) {
    plateau = {plateau.best, 0, plateau.reductions + 1};
  }
}

// Makes `validation` the state's latest one. Throws InputError if it lacks the monitored figure.
inline void record_validation(Validation validation, const Settings& settings, TrainerState& state) {
  const double score = score_of(validation, settings);
  validation.best = !state.best || score > score_of(*state.best, settings);
  state.validations_since_best = validation.best ? 0 : state.validations_since_best + 1;
  if (validation.best) state.best = validation;
  state.latest = std::move(validation);
  if (settings.schedule.kind == nn::ScheduleKind::plateau)
    follow_plateau(score, settings.schedule.patience, state.plateau);
}

// Returns whether the latest step is to be validated and has not been, which can be so after a stop.
inline bool is_validation_due(const TrainerState& trainer_state, const Timeline& timeline) {
  const std::int64_t step = trainer_state.step;
  const bool is_validated = trainer_state.latest && trainer_state.latest->step == step;
  return timeline.steps_per_validation && step > 0 && !is_validated &&
         (step % *timeline.steps_per_validation == 0 || step == timeline.total_steps);
}

// Returns the status of a run that has ended: "completed" or "stopped_early". Returns nothing if it goes on.
inline std::optional<std::string> end_of(const TrainerState& trainer_state, const Settings& settings,
                                         const Timeline& timeline) {
  if (is_validation_due(trainer_state, timeline)) return std::nullopt;
  if (trainer_state.step >= timeline.total_steps) return "completed";
  const std::optional<int>& patience = settings.train.patience;
  if (patience && trainer_state.validations_since_best >= *patience) return "stopped_early";
  return std::nullopt;
}

}  // namespace gputrain
