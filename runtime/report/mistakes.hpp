// Shows the validation samples that a model got most wrong.
#pragma once

#include "runtime/metrics/eval_stats.hpp"

namespace gputrain {

std::string mistakes_html(const Dataset& dataset, const EvalStats& stats);

}  // namespace gputrain
