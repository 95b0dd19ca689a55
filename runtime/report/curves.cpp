#include "runtime/report/curves.hpp"

#include <fmt/format.h>

#include <array>
#include <fstream>
#include <map>

#include "runtime/base/json.hpp"

namespace gputrain {
namespace {

// The means over stretches of steps, so that a chart has the same size however long the run was.
struct Point {
  double steps = 0, values = 0, count = 0;
};
using Curve = std::map<std::int64_t, Point>;
using Curves = std::map<std::string, Curve>;

Curves read_curves(const fs::path& metrics, std::int64_t last_step) {
  const std::int64_t stretch = last_step / 400 + 1;
  Curves curves;
  std::ifstream input(metrics);
  for (std::string line; std::getline(input, line);) {
    const Json entry = parse_json(line).value_or(Json::object());
    const std::int64_t step = entry.value("step", std::int64_t{0});
    for (const auto& field : entry.items()) {
      if (!field.value().is_number()) continue;
      Point& point = curves[field.key()][step / stretch];
      point = {point.steps + static_cast<double>(step), point.values + field.value().get<double>(),
               point.count + 1};
    }
  }
  return curves;
}

std::string chart(Curves& curves, const std::vector<std::string>& keys, std::int64_t last_step) {
  constexpr std::array colours{"#2563eb", "#d9480f"};
  constexpr double left = 62;
  constexpr double width = 380;
  constexpr double bottom = 190;
  constexpr double height = 180;
  double top = 0;
  for (const std::string& key : keys) {
    for (const auto& point : curves[key]) top = std::max(top, point.second.values / point.second.count);
  }
  if (top == 0) return "";
  std::string svg;
  std::string legend;
  for (const double part : {0.0, 0.25, 0.5, 0.75, 1.0}) {
    svg += fmt::format(
        R"(<path d="M{0} {1}h{2}" stroke="#8884"/><text x="{3}" y="{4}" text-anchor="end">{5:.3g}</text>)",
        left, bottom - part * height, width, left - 6, bottom - part * height + 4, part * top);
  }
  for (std::size_t i = 0; i < keys.size(); ++i) {
    std::string points;
    std::string dots;
    for (const auto& [stretch, point] : curves[keys[i]]) {
      const double x = left + width * point.steps / point.count / static_cast<double>(last_step);
      const double y = bottom - height * point.values / point.count / top;
      points += fmt::format("{:.1f},{:.1f} ", x, y);
      if (curves[keys[i]].size() <= 30)
        dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5"/>)", x, y);
    }
    svg += fmt::format(
        R"(<g fill="{0}"><polyline points="{1}" fill="none" stroke="{0}" stroke-width="1.5"/>{2}</g>)",
        colours.at(i), points, dots);
    if (!points.empty()) legend += fmt::format(R"(<b style="color:{}">{}</b> )", colours.at(i), keys[i]);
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
           {"loss", "val_loss"}, {"val_accuracy", "val_balanced_accuracy"}, {"lr"}, {"samples_per_s"}})
    html += chart(curves, keys, last_step);
  return html;
}

}  // namespace gputrain
