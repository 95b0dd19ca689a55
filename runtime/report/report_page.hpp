// report.html: one page on a run, which needs no other file and runs no script.
#pragma once

#include <gputrain/train.hpp>

#include "runtime/metrics/evaluation.hpp"

namespace gputrain {

// The evaluation is that of the best weights, and may have no samples.
std::string report_page(const Summary& summary, const Plan& plan, const Dataset& dataset,
                        const Evaluation& evaluation, const fs::path& metrics);

}  // namespace gputrain
