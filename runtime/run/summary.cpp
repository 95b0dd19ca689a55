#include "runtime/run/summary.hpp"

#include "runtime/metrics/figures.hpp"

namespace gputrain {
namespace {

void add_figures(const Figures& figures, Json& json) {
  for (const auto& [name, value] : figures) json["val_" + name] = value;
}

// This is the reverse of validation_line. It also reads the last validation out of a whole summary.
Validation parse_validation(const Json& json) {
  Figures figures;
  for (const auto& item : json.items()) {
    if (item.key().starts_with("val_") && item.value().is_number())
      figures[item.key().substr(4)] = item.value();
  }
  const double loss = figures["loss"];
  for (const char* name : {"loss", "samples"}) figures.erase(name);
  return with_figures({.step = json.value("step", 0L),
                       .epoch = json.value("epoch", 0L),
                       .loss = loss,
                       .samples = json.at("val_samples"),
                       .best = true},
                      figures);
}

}  // namespace

GPUTRAIN_JSON_FIELDS(Finding, cause, explanation)
GPUTRAIN_JSON_FIELDS(Summary, status, backend, precision, world_size, steps, skipped_steps, resumed_from_step,
                     restarts, train_loss, val_loss, val_accuracy, val_balanced_accuracy, val_samples,
                     best_step, step_ms, samples_per_s, step_split_ms, diagnosis, first_step_s, total_s,
                     peak_device_mib, folder, gpu_changes)

Json validation_line(const Validation& validation) {
  Json line{{"step", validation.step},          {"epoch", validation.epoch},
            {"val_loss", validation.loss},      {"val_accuracy", nullptr},
            {"val_balanced_accuracy", nullptr}, {"val_samples", validation.samples}};
  add_figures(all_figures(validation), line);
  return line;
}

std::string to_json(const Summary& summary) {
  Json json = summary;
  json["best"] = summary.best ? validation_line(*summary.best) : Json();
  if (summary.tokens_per_s)
    json.update({{"tokens_per_s", summary.tokens_per_s}, {"val_perplexity", summary.val_perplexity}});
  add_figures(summary.val_figures, json);
  if (!summary.saved) json["saved"] = false;
  return json_text(json, 2);
}

std::string failure_json(const std::string& message) {
  return json_text({{"status", "failed"}, {"error", message}}, 2);
}

std::optional<Summary> parse_summary(std::string_view text) try {
  const Json json = parse_json(text).value_or(Json());
  require_keys(json, {"status", "backend", "precision", "world_size", "steps", "train_loss", "step_ms",
                      "step_split_ms", "total_s", "folder"});
  auto summary = json.get<Summary>();
  const Validation last = parse_validation(json);
  summary.val_perplexity = last.perplexity;
  summary.val_figures = last.figures;
  summary.tokens_per_s = optional_at<double>(json, "tokens_per_s");
  summary.saved = json.value("saved", true);
  if (const auto best = optional_at<Json>(json, "best")) {
    require_keys(*best, {"step", "epoch", "val_loss"});
    summary.best = parse_validation(*best);
  }
  return summary;
} catch (const Json::exception&) {
  return std::nullopt;
}

}  // namespace gputrain
