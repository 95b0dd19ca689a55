#include "runtime/report/report_page.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/data/load_dataset.hpp"
#include "runtime/report/curves.hpp"
#include "runtime/report/describe.hpp"
#include "runtime/report/html.hpp"
#include "runtime/report/mistakes.hpp"
#include "runtime/report/plots.hpp"

namespace gputrain {
namespace {

// Draws the confusion matrix of the most confused classes.
std::string confusion_html(const Evaluation& evaluation) {
  constexpr std::size_t max_classes_shown = 30;
  const std::vector<std::string> names = evaluation.class_names();
  if (names.empty()) return "";
  const auto& confusion = evaluation.stats.confusion;
  const std::vector<ClassScore> scores = evaluation.stats.class_scores(names.size());
  std::vector<int> shown(names.size());
  std::iota(shown.begin(), shown.end(), 0);
  // The sort key is minus the sum of a class's false negatives and false positives.
  std::ranges::stable_sort(
      shown, {}, [&](int c) { return 2 * scores[c].correct - scores[c].samples - scores[c].predicted; });
  shown.resize(std::min(shown.size(), max_classes_shown));
  std::ranges::sort(shown);

  std::string html = fmt::format(
      "<h2>Confusion matrix</h2><p>Of the best weights. A row is a true class, and a column a "
      "prediction.{}<table class=matrix><thead><tr><th>",
      names.size() > max_classes_shown
          ? fmt::format(" These are the {} most confused of {} classes.", max_classes_shown, names.size())
          : "");
  for (const int c : shown) html += "<th>" + escape_html(names[c]);
  html += "<th>recall</thead>";
  for (const int label : shown) {
    const auto share = [&](std::int64_t count) {
      return static_cast<double>(count) /
             static_cast<double>(std::max<std::int64_t>(scores[label].samples, 1));
    };
    html += "<tr><th>" + escape_html(names[label]);
    for (const int predicted : shown) {
      const auto cell = confusion.find({label, predicted});
      html += cell == confusion.end() ? "<td>"
                                      : fmt::format("<td style='background:rgb({} / {:.2f})'>{}",
                                                    label == predicted ? "37 99 235" : "217 72 15",
                                                    0.7 * std::sqrt(share(cell->second)), cell->second);
    }
    html += scores[label].samples > 0 ? fmt::format("<td>{:.1f}%\n", 100 * share(scores[label].correct))
                                      : "<td>\n";
  }
  return html + "</table>";
}

// A table of very many classes would drown the page, and `gputrain eval` has it.
std::string evaluation_html(const Evaluation& evaluation) {
  constexpr int max_outputs_listed = 200;
  if (evaluation.stats.samples == 0) return "";
  std::string html = evaluation.class_names().empty() ? "<h2>Errors</h2>" : "<h2>Figures</h2>";
  if (evaluation.data.layout.output.c <= max_outputs_listed)
    html += "<p>Of the best weights.<pre>" + escape_html_lines(describe_figures(evaluation)) + "</pre>";
  return html + roc_html(evaluation) + estimates_html(evaluation) + confusion_html(evaluation);
}

std::string samples_html(const std::vector<TextSample>& samples) {
  if (samples.empty()) return "";
  std::string html =
      "<h2>Samples</h2><p>The best weights continue each prompt with their likeliest tokens."
      "<table class=samples><tr><th>Prompt<th>The model<th>The data";
  for (const TextSample& sample : samples) {
    html += "<tr>";
    for (const std::string& text : {sample.prompt, sample.generated, sample.expected})
      html += "<td><pre>" + escape_html_lines(text) + "</pre>";
  }
  return html + "</table>";
}

std::string step_time_html(const Summary& summary) {
  if (summary.step_ms == 0) return "";
  const StepSplit& split = summary.step_split_ms;
  std::string html = "<h2>Where a step's time goes</h2><table>";
  for (const auto& [name, ms] : {std::pair("computing", split.compute),
                                 {"loading data", split.data},
                                 {"waiting for other ranks", split.ranks},
                                 {"waiting for the host", split.host}})
    html += fmt::format("<tr><td>{0}<td><meter value={1:.6f} max={2:.6f}></meter><td>{1:.3f} ms", name, ms,
                        summary.step_ms);
  return html + "</table>";
}

}  // namespace

std::string report_page(const Summary& summary, const Plan& plan, const Dataset& dataset,
                        const Evaluation& evaluation, const std::vector<TextSample>& samples,
                        const fs::path& folder) {
  return html_page(
      folder.filename(),
      fmt::format("<pre>{}</pre>\n<h2>Curves</h2>{}\n{}{}{}\n<h2>Placement</h2><pre>{}</pre>",
                  escape_html_lines(describe(summary)), curves_html(folder), evaluation_html(evaluation),
                  mistakes_html(dataset, evaluation.stats) + samples_html(samples), step_time_html(summary),
                  escape_html_lines(describe(plan))));
}

}  // namespace gputrain
