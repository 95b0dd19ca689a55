// Converts a run's Summary to and from the JSON of summary.json.
#include "runtime/run/summary.hpp"

namespace gputrain {
namespace {

void add_figures(const std::map<std::string, double>& figures, Json& json) {
  for (const auto& [name, value] : figures) json["val_" + name] = value;
}

std::map<std::string, double> figures_in(const Json& json) {
  std::map<std::string, double> figures;
  for (const std::string name : {"f1", "auc", "r2", "mae", "iou", "dice"}) {
    if (const auto value = optional_at<double>(json, ("val_" + name).c_str())) figures[name] = *value;
  }
  return figures;
}

}  // namespace

Json validation_line(const Validation& validation) {
  Json line{{"step", validation.step},
            {"epoch", validation.epoch},
            {"val_loss", validation.loss},
            {"val_accuracy", or_null(validation.accuracy)},
            {"val_balanced_accuracy", or_null(validation.balanced_accuracy)},
            {"val_samples", validation.samples}};
  if (validation.perplexity) line["val_perplexity"] = *validation.perplexity;
  add_figures(validation.figures, line);
  return line;
}

std::string to_json(const Summary& summary) {
  const StepSplit& split = summary.step_split_ms;
  Json diagnosis = Json::array();
  for (const Finding& finding : summary.diagnosis)
    diagnosis.push_back({{"cause", finding.cause}, {"explanation", finding.explanation}});
  Json json{
      {"status", summary.status},
      {"backend", summary.backend},
      {"precision", summary.precision},
      {"world_size", summary.world_size},
      {"steps", summary.steps},
      {"skipped_steps", summary.skipped_steps},
      {"resumed_from_step", or_null(summary.resumed_from_step)},
      {"restarts", summary.restarts},
      {"train_loss", summary.train_loss},
      {"val_loss", or_null(summary.val_loss)},
      {"val_accuracy", or_null(summary.val_accuracy)},
      {"val_balanced_accuracy", or_null(summary.val_balanced_accuracy)},
      {"val_samples", summary.val_samples},
      {"best_step", or_null(summary.best_step)},
      {"best", summary.best ? validation_line(*summary.best) : Json()},
      {"step_ms", summary.step_ms},
      {"samples_per_s", summary.samples_per_s},
      {"step_split_ms",
       {{"compute", split.compute}, {"data", split.data}, {"ranks", split.ranks}, {"host", split.host}}},
      {"diagnosis", diagnosis},
      {"first_step_s", summary.first_step_s},
      {"total_s", summary.total_s},
      {"peak_device_mib", or_null(summary.peak_device_mib)},
      {"folder", summary.folder.string()}};
  if (summary.tokens_per_s)
    json.update(
        {{"tokens_per_s", *summary.tokens_per_s}, {"val_perplexity", or_null(summary.val_perplexity)}});
  add_figures(summary.val_figures, json);
  if (!summary.saved) json["saved"] = false;
  return json_text(json, 2);
}

std::string failure_json(const std::string& message) {
  return json_text({{"status", "failed"}, {"error", message}}, 2);
}

std::optional<Summary> parse_summary(std::string_view text) try {
  const Json json = parse_json(text).value_or(Json());
  const Json& split = json.at("step_split_ms");
  Summary summary{
      .status = json.at("status"),
      .backend = json.at("backend"),
      .precision = json.at("precision"),
      .world_size = json.at("world_size"),
      .steps = json.at("steps"),
      .skipped_steps = json.at("skipped_steps"),
      .train_loss = json.at("train_loss"),
      .val_loss = optional_at<double>(json, "val_loss"),
      .val_accuracy = optional_at<double>(json, "val_accuracy"),
      .val_balanced_accuracy = optional_at<double>(json, "val_balanced_accuracy"),
      .val_samples = json.at("val_samples"),
      .best_step = optional_at<std::int64_t>(json, "best_step"),
      .step_ms = json.at("step_ms"),
      .samples_per_s = json.at("samples_per_s"),
      .first_step_s = json.at("first_step_s"),
      .total_s = json.at("total_s"),
      .step_split_ms = {split.at("compute"), split.at("data"), split.at("ranks"), split.at("host")},
      .peak_device_mib = optional_at<std::int64_t>(json, "peak_device_mib"),
      .folder = json.at("folder").get<std::string>(),
      .resumed_from_step = optional_at<std::int64_t>(json, "resumed_from_step"),
      .restarts = json.value("restarts", 0),
      .val_perplexity = optional_at<double>(json, "val_perplexity"),
      .tokens_per_s = optional_at<double>(json, "tokens_per_s"),
      .saved = json.value("saved", true),
      .val_figures = figures_in(json)};
  if (const Json best = json.value("best", Json()); !best.is_null())
    summary.best = {best.at("step"),
                    best.at("epoch"),
                    best.at("val_loss"),
                    optional_at<double>(best, "val_accuracy"),
                    optional_at<double>(best, "val_balanced_accuracy"),
                    best.at("val_samples"),
                    true,
                    optional_at<double>(best, "val_perplexity"),
                    figures_in(best)};
  for (const Json& finding : json.at("diagnosis"))
    summary.diagnosis.push_back({finding.at("cause"), finding.at("explanation")});
  return summary;
} catch (const Json::exception&) {
  return std::nullopt;
}

}  // namespace gputrain
