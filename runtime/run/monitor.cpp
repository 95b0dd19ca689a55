#include "runtime/run/monitor.hpp"

#include <fmt/format.h>

#include "runtime/base/text.hpp"
#include "runtime/run/summary.hpp"

namespace gputrain {
namespace {

std::vector<std::string> figures_of_classifier(const nn::DataLayout& layout) {
  if (layout.output.is_spatial())
    return {"val_loss", "val_accuracy", "val_balanced_accuracy", "val_iou", "val_dice"};
  std::vector<std::string> names{"val_loss", "val_accuracy", "val_balanced_accuracy", "val_f1"};
  if (has_roc_curves(layout)) names.emplace_back("val_auc");
  return names;
}

// A higher score is better. The perplexity rises and falls with the loss, which cannot overflow.
double score_of(const Validation& validation, const Settings& settings) {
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
void follow_plateau(double score, int patience, Plateau& plateau) {
  constexpr double threshold = 1e-4;
  if (!plateau.best || score > *plateau.best + threshold * std::abs(*plateau.best)) {
    plateau = {score, 0, plateau.reductions};
  } else if (++plateau.validations > patience) {
    plateau = {plateau.best, 0, plateau.reductions + 1};
  }
}

}  // namespace

bool is_better_lower(const std::string& name) {
  return name == "val_loss" || name == "val_perplexity" || name == "val_mae";
}

void check_monitor(const Settings& settings, const nn::DataLayout& layout) {
  const std::vector<std::string> names = figures_of_classifier(layout);
  if (!layout.has_tokens() && !settings.train.is_regression() &&
      std::ranges::count(names, settings.train.monitor) == 0)
    settings.refuse("train.monitor", fmt::format("is {}, which is not measured for these targets\nuse {}",
                                                 settings.train.monitor, listed(names, "or")));
  if (layout.val_samples > 0) return;
  const char* problem = "needs a validation set\nraise data.val_fraction, or remove it";
  if (settings.train.patience) settings.refuse("train.patience", problem);
  if (settings.schedule.kind == nn::ScheduleKind::plateau)
    settings.refuse("schedule", std::string("is plateau, which ") + problem);
}

void record_validation(Validation validation, const Settings& settings, TrainerState& state) {
  const double score = score_of(validation, settings);
  validation.best = !state.best || score > score_of(*state.best, settings);
  state.validations_since_best = validation.best ? 0 : state.validations_since_best + 1;
  if (validation.best) state.best = validation;
  state.latest = std::move(validation);
  if (settings.schedule.kind == nn::ScheduleKind::plateau)
    follow_plateau(score, settings.schedule.patience, state.plateau);
}

}  // namespace gputrain
