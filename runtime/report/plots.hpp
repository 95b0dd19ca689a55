// Draws the plots of an evaluation. Each function returns "" if the job has no such plot.
#pragma once

#include "runtime/metrics/evaluation.hpp"

namespace gputrain {

std::string roc_html(const Evaluation& evaluation);
// Plots a regression's predicted values against the true ones.
std::string estimates_html(const Evaluation& evaluation);

}  // namespace gputrain
