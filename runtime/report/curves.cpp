#include "runtime/report/curves.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/run/metrics_file.hpp"

namespace gputrain {
namespace {

struct Point {
  double step = 0, value = 0;
};

struct Line {
  std::string name;
  std::vector<Point> points;
};

// Each point is the mean of neighbouring values, so a chart has the same size however long the run was.
Line line_of(std::string name, const Series& series) {
  const std::size_t per_point = series.size() / 400 + 1;
  Line line{std::move(name)};
  for (std::size_t first = 0; first < series.size(); first += per_point) {
    const auto part = std::span(series).subspan(first, std::min(per_point, series.size() - first));
    Point& mean = line.points.emplace_back();
    for (const auto& [step, value] : part) {
      mean.step += static_cast<double>(step) / static_cast<double>(part.size());
      mean.value += value / static_cast<double>(part.size());
    }
  }
  return line;
}

std::string stroke_of(std::size_t index) {
  constexpr std::array dashes{"none", "6 3", "1.5 3"};
  return fmt::format(R"(stroke="{}" stroke-width="1.5" stroke-dasharray="{}")",
                     line_colours.at(index % line_colours.size()), dashes.at(index / line_colours.size()));
}

// The steps start at 0. So do the values, unless `fits_values` asks for their own range. That leaves out
// values above ten times the first line's highest value, since a run that diverged would flatten all others.
struct Axes {
  double last_step = 0, low = HUGE_VAL, high = -HUGE_VAL;

  Axes(const std::vector<Line>& lines, bool fits_values) {
    double ceiling = HUGE_VAL;
    for (const Line& line : lines) {
      for (const Point& point : line.points) {
        last_step = std::max(last_step, point.step);
        low = std::min(low, point.value);
        if (point.value <= ceiling) high = std::max(high, point.value);
      }
      if (fits_values && std::isinf(ceiling) && high > 0) ceiling = 10 * high;
    }
    if (!fits_values || high - low < 1e-6 * high) low = 0;
  }
};

// Returns "" if there is nothing to draw.
std::string chart_html(const std::string& caption, const std::vector<Line>& lines, bool fits_values) {
  constexpr double left = 62;
  constexpr double width = 380;
  constexpr double bottom = 190;
  constexpr double height = 180;
  const Axes axes(lines, fits_values);
  if (axes.high <= axes.low) return "";
  std::string svg;
  for (const double fraction : {0.0, 0.25, 0.5, 0.75, 1.0}) {
    svg += fmt::format(
        R"(<path d="M{0} {1}h{2}" stroke="#8884"/><text x="{3}" y="{4}" text-anchor="end">{5:.3g}</text>)",
        left, bottom - fraction * height, width, left - 6, bottom - fraction * height + 4,
        std::lerp(axes.low, axes.high, fraction));
  }
  // The first line is drawn last, so that it lies on top.
  for (std::size_t i = lines.size(); i-- > 0;) {
    std::string points;
    std::string dots;
    for (const Point& point : lines[i].points) {
      const double x = left + width * point.step / axes.last_step;
      const double y =
          bottom - height * std::clamp((point.value - axes.low) / (axes.high - axes.low), 0.0, 1.0);
      points += fmt::format("{:.1f},{:.1f} ", x, y);
      if (lines[i].points.size() <= 30)
        dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5"/>)", x, y);
    }
    svg += fmt::format(R"(<g fill="{}"><title>{}</title><polyline points="{}" fill="none" {}/>{}</g>)",
                       line_colours.at(i % line_colours.size()), escape_html(lines[i].name), points,
                       stroke_of(i), dots);
  }
  return fmt::format(
      R"(<figure><figcaption>{}</figcaption><svg viewBox="0 0 450 212" width="450" role="img">{}<text x="{}" y="207">0</text>)"
      R"(<text x="{}" y="207" text-anchor="end">step {:.0f}</text></svg></figure>)",
      caption, svg, left, left + width, axes.last_step);
}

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

std::string curves_html(const fs::path& folder) {
  Metrics metrics = read_metrics(folder);
  std::string html;
  for (const std::vector<std::string>& names : std::vector<std::vector<std::string>>{
           {"loss", "val_loss"},
           {"val_accuracy", "val_balanced_accuracy"},
           {"val_f1", "val_auc"},
           {"val_iou", "val_dice"},
           {"val_r2"},
           {"val_mae"},
           {"val_perplexity"},
           {"lr"},
           {metrics.contains("tokens_per_s") ? "tokens_per_s" : "samples_per_s"}}) {
    std::vector<Line> lines;
    std::string legend;
    for (const std::string& name : names) {
      if (metrics.contains(name))
        legend += fmt::format(R"(<b style="color:{}">{}</b> )", line_colours.at(lines.size()), name);
      lines.push_back(line_of(name, metrics[name]));
    }
    html += chart_html(legend, lines, false);
  }
  return html;
}

std::string overlaid_curves_html(const std::vector<fs::path>& folders,
                                 const std::vector<std::string>& metrics) {
  std::map<std::string, std::vector<Line>> lines;
  for (const fs::path& folder : folders) {
    Metrics of_run = read_metrics(folder);
    for (const std::string& metric : metrics)
      lines[metric].push_back(line_of(folder.filename(), of_run[metric]));
  }
  std::string html;
  for (const std::string& metric : metrics)
    html += chart_html("<b>" + escape_html(metric) + "</b>", lines[metric], metric != "lr");
  return html;
}

std::string line_sample_html(std::size_t index) {
  return fmt::format(R"(<svg width="30" height="10"><path d="M0 5h30" {}/></svg>)", stroke_of(index));
}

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
