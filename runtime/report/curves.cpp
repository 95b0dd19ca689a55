#include "runtime/report/curves.hpp"

#include <fmt/format.h>

#include <array>
#include <fstream>
#include <map>

#include "runtime/base/json.hpp"
#include "runtime/report/html.hpp"

namespace gputrain {
namespace {

// A Bin sums the logged points in a range of steps. A chart plots each bin's mean, so it has the same size
// however long the run was.
struct Bin {
  double step_sum = 0, value_sum = 0, count = 0;
};
// A Curve maps a bin's index to the bin, and Curves maps a metric's name to its curve.
using Curve = std::map<std::int64_t, Bin>;
using Curves = std::map<std::string, Curve>;

Curves read_curves(const fs::path& metrics, std::int64_t last_step) {
  const std::int64_t steps_per_bin = last_step / 400 + 1;
  Curves curves;
  std::ifstream input(metrics);
  for (std::string line; std::getline(input, line);) {
    const Json entry = parse_json(line).value_or(Json::object());
    const std::int64_t step = entry.value("step", std::int64_t{0});
    for (const auto& field : entry.items()) {
      if (!field.value().is_number()) continue;
      Bin& bin = curves[field.key()][step / steps_per_bin];
      bin = {bin.step_sum + static_cast<double>(step), bin.value_sum + field.value().get<double>(),
             bin.count + 1};
    }
  }
  return curves;
}

// Draws one or two metrics in one SVG figure. Returns "" if they have no positive value.
std::string chart_html(Curves& curves, const std::vector<std::string>& keys, std::int64_t last_step) {
  constexpr double left = 62;
  constexpr double width = 380;
  constexpr double bottom = 190;
  constexpr double height = 180;
  double max_value = 0;
  for (const std::string& key : keys) {
    for (const auto& bin : curves[key])
      max_value = std::max(max_value, bin.second.value_sum / bin.second.count);
  }
  if (max_value == 0) return "";
  std::string svg;
  std::string legend;
  for (const double fraction : {0.0, 0.25, 0.5, 0.75, 1.0}) {
    svg += fmt::format(
        R"(<path d="M{0} {1}h{2}" stroke="#8884"/><text x="{3}" y="{4}" text-anchor="end">{5:.3g}</text>)",
        left, bottom - fraction * height, width, left - 6, bottom - fraction * height + 4,
        fraction * max_value);
  }
  for (std::size_t i = 0; i < keys.size(); ++i) {
    std::string points;
    std::string dots;
    for (const auto& [index, bin] : curves[keys[i]]) {
      const double x = left + width * bin.step_sum / bin.count / static_cast<double>(last_step);
      const double y = bottom - height * std::max(bin.value_sum, 0.0) / bin.count / max_value;
      points += fmt::format("{:.1f},{:.1f} ", x, y);
      if (curves[keys[i]].size() <= 30)
        dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5"/>)", x, y);
    }
    svg += fmt::format(
        R"(<g fill="{0}"><polyline points="{1}" fill="none" stroke="{0}" stroke-width="1.5"/>{2}</g>)",
        line_colours.at(i), points, dots);
    if (!points.empty()) legend += fmt::format(R"(<b style="color:{}">{}</b> )", line_colours.at(i), keys[i]);
  }
  return fmt::format(
      R"(<figure><figcaption>{}</figcaption><svg viewBox="0 0 450 212" width="450" role="img">{}<text x="{}" y="207">0</text>)"
      R"(<text x="{}" y="207" text-anchor="end">step {}</text></svg></figure>)",
      legend, svg, left, left + width, last_step);
}

}  // namespace

std::string curves_html(const fs::path& metrics, std::int64_t last_step) {
  Curves curves = read_curves(metrics, last_step);
  std::string html;
  for (const std::vector<std::string>& keys : std::vector<std::vector<std::string>>{
           {"loss", "val_loss"},
           {"val_accuracy", "val_balanced_accuracy"},
           {"val_f1", "val_auc"},
           {"val_iou", "val_dice"},
           {"val_r2"},
           {"val_mae"},
           {"val_perplexity"},
           {"lr"},
           {curves.contains("tokens_per_s") ? "tokens_per_s" : "samples_per_s"}})
    html += chart_html(curves, keys, last_step);
  return html;
}

}  // namespace gputrain
