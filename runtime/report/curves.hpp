// Draws charts of a run's metrics for the HTML report.
#pragma once

#include "runtime/base/files.hpp"

namespace gputrain {

// Returns inline SVG charts of the loss, accuracy, learning rate and speed in a metrics.jsonl file.
std::string curves_html(const fs::path& metrics, std::int64_t last_step);

}  // namespace gputrain
