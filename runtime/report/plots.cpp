#include "runtime/report/plots.hpp"

#include <fmt/format.h>

#include "runtime/report/html.hpp"

namespace gputrain {
namespace {

// A square plot whose two axes span the same values, with its diagonal.
struct SquarePlot {
  static constexpr double left = 62, bottom = 250, side = 240;
  double low = 0, high = 1;

  double x_of(double value) const { return left + side * (value - low) / (high - low); }
  double y_of(double value) const { return bottom - side * (value - low) / (high - low); }

  std::string html(const std::string& caption, const char* x_label, const char* y_label,
                   const std::string& marks) const {
    std::string svg = fmt::format(
        R"(<path d="M{0} {1}v-{2}h{2}v{2}h-{2}l{2} -{2}" fill="none" stroke="#8886"/>)", left, bottom, side);
    svg += fmt::format(
        R"(<text x="{0}" y="{1}">{2:.4g}</text><text x="{3}" y="{1}" text-anchor="middle">{4}</text><text x="{5}" y="{1}" text-anchor="end">{6:.4g}</text>)",
        left, bottom + 15, low, left + side / 2, x_label, left + side, high);
    svg += fmt::format(
        R"(<g text-anchor="end"><text x="{0}" y="{1}">{2:.4g}</text><text x="{0}" y="{3}">{4:.4g}</text></g>)",
        left - 6, bottom, low, bottom - side + 8, high);
    svg +=
        fmt::format(R"svg(<text transform="translate({} {}) rotate(-90)" text-anchor="middle">{}</text>)svg",
                    left - 10, bottom - side / 2, y_label);
    return fmt::format(
        R"(<figure><figcaption>{}</figcaption><svg viewBox="0 0 310 272" width="310" role="img">{}{}</svg></figure>)",
        caption, svg, marks);
  }
};

}  // namespace

// If there are more curves than colours, those with the least area are drawn.
std::string roc_html(const Evaluation& evaluation) {
  const std::vector<RocCurve>& curves = evaluation.stats.scores.curves;
  const bool has_labels = evaluation.data.targets == nn::TargetKind::labels;
  std::vector<std::size_t> shown;
  for (std::size_t c = curves.size() == 2 && !has_labels ? 1 : 0; c < curves.size(); ++c) {
    if (!curves[c].points.empty()) shown.push_back(c);
  }
  if (shown.empty()) return "";
  std::ranges::stable_sort(shown, {}, [&](std::size_t c) { return curves[c].area; });
  const SquarePlot plot;
  std::string legend = shown.size() > line_colours.size()
                           ? fmt::format("The lowest {} of {}: ", line_colours.size(), shown.size())
                           : "";
  std::string lines;
  for (std::size_t i = 0; i < std::min(shown.size(), line_colours.size()); ++i) {
    std::string points;
    for (const auto& [x, y] : curves[shown[i]].points)
      points += fmt::format("{:.1f},{:.1f} ", plot.x_of(x), plot.y_of(y));
    lines += fmt::format(R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="1.5"/>)", points,
                         line_colours.at(i));
    const std::string name =
        has_labels ? output_name(evaluation.data, shown[i]) : evaluation.data.schema.class_name(shown[i]);
    legend += fmt::format(R"(<b style="color:{}">{} {:.3f}</b> )", line_colours.at(i), escape_html(name),
                          curves[shown[i]].area);
  }
  return "<h2>ROC curves</h2>" + plot.html(legend, "false positive rate", "true positive rate", lines);
}

std::string estimates_html(const Evaluation& evaluation) {
  std::map<int, std::vector<Estimate>> by_target;
  for (const Estimate& estimate : evaluation.stats.estimates) by_target[estimate.target].push_back(estimate);
  std::string html = by_target.empty() ? "" : "<h2>Predicted against true values</h2>";
  for (const auto& [target, estimates] : by_target) {
    SquarePlot plot{HUGE_VAL, -HUGE_VAL};
    for (const Estimate& point : estimates)
      plot = {std::min({plot.low, point.truth, point.predicted}),
              std::max({plot.high, point.truth, point.predicted})};
    if (plot.low == plot.high) plot.high += 1 + std::abs(plot.high);
    std::string dots;
    for (const Estimate& point : estimates)
      dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2"/>)", plot.x_of(point.truth),
                          plot.y_of(point.predicted));
    html += plot.html(escape_html(output_name(evaluation.data, target)), "true", "predicted",
                      fmt::format(R"(<g fill="{}" opacity=".5">{}</g>)", line_colours.front(), dots));
  }
  return html;
}

}  // namespace gputrain
