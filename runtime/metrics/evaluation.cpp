#include "runtime/metrics/evaluation.hpp"

#include <fmt/format.h>

#include <cmath>

#include "runtime/base/json.hpp"
#include "runtime/base/text_table.hpp"

namespace gputrain {
namespace {

constexpr std::size_t max_classes_in_json_matrix = 1000;
constexpr std::size_t max_classes_in_text_matrix = 20;

Json ratio(double part, std::int64_t whole) {
  return whole > 0 ? Json(part / static_cast<double>(whole)) : Json();
}
Json ratio(std::int64_t part, std::int64_t whole) { return ratio(static_cast<double>(part), whole); }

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
  }
  json["accuracy"] = or_null(accuracy(scores));
  json["balanced_accuracy"] = or_null(balanced_accuracy(scores));
  if (evaluation.loss == nn::LossKind::cross_entropy)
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
  Json json{{"samples", stats.samples}, {"loss", ratio(stats.loss_sum, stats.terms)}};
  if (!evaluation.class_names().empty()) add_classes(evaluation, json);
  for (std::size_t c = 0; c < stats.absolute_errors.size(); ++c) {
    const double count = static_cast<double>(stats.terms) / static_cast<double>(stats.absolute_errors.size());
    json["targets"].push_back({{"name", output_name(evaluation.data, c)},
                               {"mae", stats.absolute_errors[c] / count},
                               {"rmse", std::sqrt(stats.squared_errors[c] / count)}});
  }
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
  if (loss == nn::LossKind::bce) return {"0", "1"};
  std::vector<std::string> names;
  for (int c = 0; loss == nn::LossKind::cross_entropy && c < data.layout.output.c; ++c)
    names.push_back(data.encoding.class_name(c));
  return names;
}

std::string output_name(const DataDescription& data, std::size_t channel) {
  const std::vector<std::string>& columns = data.encoding.target_columns;
  return channel < columns.size() ? columns[channel] : fmt::format("output_{}", channel);
}

std::string to_json(const Evaluation& evaluation) { return json_text(figures_of(evaluation), 2); }

std::string describe(const Evaluation& evaluation) {
  const Json figures = figures_of(evaluation);
  std::vector<Row> totals;
  for (const auto& figure : figures.items()) {
    // With five classes or fewer, the top-5 accuracy is always 1.
    const bool is_trivial = figure.key() == "top5_accuracy" && evaluation.data.layout.output.c <= 5;
    if (!figure.value().is_array() && !is_trivial)
      totals.push_back({figure.key(), cell_text(figure.value())});
  }
  if (evaluation.data.layout.has_tokens()) return format_table(totals);
  std::string text =
      format_table(totals) + table_of(figures.at(figures.contains("classes") ? "classes" : "targets"));
  const std::vector<std::string> names = evaluation.class_names();
  if (names.empty()) return text;
  if (names.size() > max_classes_in_text_matrix)
    return text + "\n--json has the confusion matrix, for up to 1,000 classes\n";
  std::vector<Row> matrix{names};
  matrix.front().insert(matrix.front().begin(), "true \\ predicted");
  for (std::size_t c = 0; c < names.size(); ++c) {
    Row& row = matrix.emplace_back(Row{names[c]});
    for (const Json& count : figures["confusion_matrix"][c]) row.push_back(cell_text(count));
  }
  return text + "\n" + format_table(matrix);
}

}  // namespace gputrain
