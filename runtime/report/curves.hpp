// Draws charts as inline SVG: the metrics in run folders, and the plots of an evaluation.
#pragma once

#include "runtime/base/files.hpp"
#include "runtime/metrics/evaluation.hpp"
#include "runtime/report/html.hpp"

namespace gputrain {

// Returns charts of one run's loss, figures, learning rate and speed.
std::string curves_html(const fs::path& folder);

// The number of runs that a chart can tell apart, by colour and by dashes.
constexpr std::size_t line_styles = 3 * line_colours.size();

// Returns a chart for each metric, with a line for each run.
std::string overlaid_curves_html(const std::vector<fs::path>& folders,
                                 const std::vector<std::string>& metrics);
// Returns a short line in the style of the run at that index, for a legend.
std::string line_sample_html(std::size_t index);

// These draw the plots of an evaluation, and return "" if the job has no such plot.
std::string roc_html(const Evaluation& evaluation);
// Plots a regression's predicted values against the true ones.
std::string estimates_html(const Evaluation& evaluation);

}  // namespace gputrain
