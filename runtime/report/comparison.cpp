// Formats a comparison of runs as text, as JSON and as a page.
#include "runtime/base/json.hpp"
#include "runtime/base/text_table.hpp"
#include "runtime/report/curves.hpp"
#include "runtime/report/describe.hpp"
#include "runtime/report/html.hpp"

namespace gputrain {
namespace {

constexpr const char* mark_legend =
    "A run marked * was scored in another way than most, so its figure cannot be compared with theirs.";

Json value_of(const std::string& json) { return parse_json(json).value_or(Json(json)); }

bool has_marks(const Comparison& comparison) {
  return std::ranges::any_of(comparison.runs, [](const ComparedRun& run) { return !run.mark.empty(); });
}

// The first row is the header.
std::vector<Row> rows_of(const Comparison& comparison) {
  if (comparison.runs.empty()) return {};
  const ComparedRun& first = comparison.runs.front();
  std::vector<Row> rows{{first.monitor, "status"}};
  for (const auto& setting : first.settings) rows.front().push_back(setting.first);
  rows.front().emplace_back("folder");
  for (const ComparedRun& run : comparison.runs) {
    std::string best = run.best ? fmt::format("{:.5g}", *run.best) : "-";
    if (!run.mark.empty()) best += " * " + (run.monitor == first.monitor ? run.mark : run.monitor);
    Row& row = rows.emplace_back(Row{best, run.status});
    for (const auto& [key, json] : run.settings) {
      const Json value = value_of(json);
      row.push_back(value.is_string() ? value.get<std::string>() : value.is_null() ? "-" : json);
    }
    row.push_back(short_path(run.folder));
  }
  return rows;
}

std::string errors_of(const Comparison& comparison) {
  std::string text;
  for (const ComparedRun& run : comparison.runs) {
    if (run.error.empty()) continue;
    text += printable(short_path(run.folder)) + " failed:\n";
    for (const std::string& line : split(run.error, '\n')) text += "  " + printable(line) + "\n";
  }
  return text;
}

}  // namespace

std::string describe(const Comparison& comparison) {
  return format_table(rows_of(comparison)) + (has_marks(comparison) ? fmt::format("{}\n", mark_legend) : "") +
         errors_of(comparison);
}

std::string to_json(const Comparison& comparison) {
  Json runs = Json::array();
  for (const ComparedRun& run : comparison.runs) {
    Json settings = Json::object();
    for (const auto& [key, json] : run.settings) settings[key] = value_of(json);
    runs.push_back({{"folder", run.folder.string()},
                    {"status", run.status},
                    {"settings", settings},
                    {"monitor", run.monitor},
                    {"best", run.best},
                    {"mark", run.mark.empty() ? Json() : Json(run.mark)}});
    if (!run.error.empty()) runs.back()["error"] = run.error;
  }
  return json_text({{"runs", runs}}, 2);
}

std::string to_html(const Comparison& comparison) {
  std::vector<fs::path> drawn;
  std::vector<std::string> metrics;
  for (const ComparedRun& run : comparison.runs) {
    if (drawn.size() < line_styles) drawn.push_back(run.folder);
    if (std::ranges::count(metrics, run.monitor) == 0) metrics.push_back(run.monitor);
  }
  for (const char* metric : {"val_loss", "loss", "lr"}) {
    if (std::ranges::count(metrics, metric) == 0) metrics.emplace_back(metric);
  }
  std::string html = "<h2>Curves</h2>";
  if (drawn.size() < comparison.runs.size()) html += fmt::format("<p>Of the best {} runs.</p>", drawn.size());
  html += overlaid_curves_html(drawn, metrics) + "<h2>Runs, best first</h2><table class=runs>";
  const std::vector<Row> rows = rows_of(comparison);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    html += "<tr><td>" + (i > 0 && i <= drawn.size() ? line_sample_html(i - 1) : "");
    for (const std::string& cell : rows[i]) html += (i == 0 ? "<th>" : "<td>") + escape_html(cell);
    html += '\n';
  }
  html += "</table>";
  if (has_marks(comparison)) html += fmt::format("<p>{}", mark_legend);
  if (const std::string errors = errors_of(comparison); !errors.empty())
    html += "<h2>Failures</h2><pre>" + escape_html_lines(errors) + "</pre>";
  return html_page("Comparison of " + counted(std::ssize(comparison.runs), "run"), html);
}

bool is_comparison_page(std::string_view start) {
  return start.starts_with("<!doctype html>") &&
         start.find("<title>Comparison of ") != std::string_view::npos;
}

}  // namespace gputrain
