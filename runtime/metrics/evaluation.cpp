#include "runtime/metrics/evaluation.hpp"

#include <fmt/format.h>

#include <cmath>

#include "runtime/base/json.hpp"
#include "runtime/base/text_table.hpp"
#include "runtime/metrics/figures.hpp"

namespace gputrain {
namespace {

constexpr std::size_t max_classes_in_json_matrix = 1000;
constexpr std::size_t max_classes_in_text_matrix = 20;

Json ratio(double part, std::int64_t whole) {
  return whole > 0 ? Json(part / static_cast<double>(whole)) : Json();
}
Json ratio(std::int64_t part, std::int64_t whole) { return ratio(static_cast<double>(part), whole); }

// Adds the figures of one class, label or target to its entry. Those that it lacks are null.
Json with_output_figures(Json entry, const Evaluation& evaluation, std::size_t output) {
  const nn::DataLayout& layout = evaluation.data.layout;
  const Figures figures = figures_of_output(evaluation.stats.scores, layout, output);
  using Names = std::vector<const char*>;
  for (const char* name : evaluation.stats.scores.classes.empty() ? Names{"mae", "rmse", "r2"}
                          : layout.output.is_spatial() ? Names{"recall", "precision", "iou", "dice"}
                          : has_roc_curves(layout)     ? Names{"recall", "precision", "f1", "auc"}
                                                       : Names{"recall", "precision", "f1"})
    entry[name] = figures.contains(name) ? Json(figures.at(name)) : Json();
  return entry;
}

void add_classes(const Evaluation& evaluation, Json& json) {
  const EvalStats& stats = evaluation.stats;
  const std::vector<std::string> names = evaluation.class_names();
  const std::vector<ClassScore> scores = stats.class_scores(names.size());
  Json classes = Json::array();
  for (std::size_t c = 0; c < names.size(); ++c) {
    const ClassScore& score = scores[c];
    classes.push_back({{"name", names[c]},
                       {"samples", score.samples},
                       {"recall", ratio(score.correct, score.samples)},
                       {"precision", ratio(score.correct, score.predicted)}});
    if (evaluation.data.targets != nn::TargetKind::labels)
      classes.back() = with_output_figures(classes.back(), evaluation, c);
  }
  for (int c = 0; evaluation.data.targets == nn::TargetKind::labels && c < evaluation.data.layout.output.c;
       ++c)
    json["labels"].push_back(with_output_figures(
        {{"name", output_name(evaluation.data, c)}, {"samples", stats.scores.classes[2 * c + 1].samples}},
        evaluation, c));
  if (evaluation.data.targets == nn::TargetKind::classes)
    json["top5_accuracy"] = ratio(stats.in_top_5, stats.terms);
  json["classes"] = classes;
  if (names.size() > max_classes_in_json_matrix) return;
  std::vector matrix(names.size(), std::vector<std::int64_t>(names.size()));
  for (const auto& [cell, count] : stats.confusion) matrix[cell.first][cell.second] = count;
  json["confusion_matrix"] = matrix;
}

Json figures_of(const Evaluation& evaluation) {
  const EvalStats& stats = evaluation.stats;
  if (const nn::DataLayout& layout = evaluation.data.layout; layout.has_tokens()) {
    const Json loss = ratio(stats.loss_sum, stats.terms);
    return {{"samples", layout.val_samples},
            {"tokens", stats.terms},
            {"loss", loss},
            {"perplexity", loss.is_null() ? loss : Json(std::exp(loss.get<double>()))}};
  }
  Json json{{"samples", stats.samples},
            {"loss", stats.own_loss ? Json(*stats.own_loss) : ratio(stats.loss_sum, stats.terms)}};
  if (!stats.scores.classes.empty()) json.update({{"accuracy", nullptr}, {"balanced_accuracy", nullptr}});
  for (const auto& [name, value] : overall_figures(stats.scores, evaluation.data.layout)) json[name] = value;
  if (!stats.scores.classes.empty()) add_classes(evaluation, json);
  for (std::size_t c = 0; c < stats.scores.errors.size(); ++c)
    json["targets"].push_back(
        with_output_figures({{"name", output_name(evaluation.data, c)}}, evaluation, c));
  return json;
}

std::string cell_text(const Json& value) {
  if (value.is_number_float()) return fmt::format("{:.4f}", value.get<double>());
  return value.is_string() ? value.get<std::string>() : value.is_null() ? "-" : value.dump();
}

std::string table_of(const Json& objects) {
  std::vector<Row> rows(objects.size() + 1);
  for (const auto& field : objects.front().items()) {
    rows.front().push_back(field.key());
    for (std::size_t i = 0; i < objects.size(); ++i)
      rows[i + 1].push_back(cell_text(objects[i][field.key()]));
  }
  return "\n" + format_table(rows);
}

}  // namespace

std::vector<std::string> Evaluation::class_names() const {
  if (data.targets == nn::TargetKind::labels) return {"0", "1"};
  std::vector<std::string> names;
  for (int c = 0; data.targets == nn::TargetKind::classes && c < data.layout.output.c; ++c)
    names.push_back(data.schema.class_name(c));
  return names;
}

std::string output_name(const DataDescription& data, std::size_t channel) {
  const std::vector<std::string>& columns =
      data.targets == nn::TargetKind::labels ? data.schema.output_names() : data.schema.target_columns;
  return channel < columns.size() && !data.layout.output.is_spatial() ? columns[channel]
                                                                      : fmt::format("output_{}", channel);
}

std::string to_json(const Evaluation& evaluation) { return json_text(figures_of(evaluation), 2); }

std::string describe_figures(const Evaluation& evaluation) {
  const Json figures = figures_of(evaluation);
  std::vector<Row> totals;
  for (const auto& figure : figures.items()) {
    // With five classes or fewer, the top-5 accuracy is always 1.
    const bool is_trivial = figure.key() == "top5_accuracy" && evaluation.data.layout.output.c <= 5;
    if (!figure.value().is_array() && !is_trivial)
      totals.push_back({figure.key(), cell_text(figure.value())});
  }
  if (evaluation.data.layout.has_tokens()) return format_table(totals);
  return format_table(totals) + table_of(figures.at(figures.contains("labels")    ? "labels"
                                                    : figures.contains("classes") ? "classes"
                                                                                  : "targets"));
}

std::string describe(const Evaluation& evaluation) {
  std::string text = describe_figures(evaluation);
  if (evaluation.stats.scores.classes.empty()) return text;
  const std::vector<std::string> names = evaluation.class_names();
  if (names.size() > max_classes_in_text_matrix)
    return text + "\n--json has the confusion matrix, for up to 1,000 classes\n";
  std::vector<Row> matrix{names};
  matrix.front().insert(matrix.front().begin(), "true \\ predicted");
  for (std::size_t c = 0; c < names.size(); ++c) {
    Row& row = matrix.emplace_back(Row{names[c]});
    for (std::size_t predicted = 0; predicted < names.size(); ++predicted) {
      const auto cell = evaluation.stats.confusion.find({c, predicted});
      row.push_back(std::to_string(cell == evaluation.stats.confusion.end() ? 0 : cell->second));
    }
  }
  return text + "\n" + format_table(matrix);
}

}  // namespace gputrain
