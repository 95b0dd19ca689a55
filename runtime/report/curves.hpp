// Charts of a run's metrics.
#pragma once

#include "runtime/base/files.hpp"

namespace gputrain {

// Inline SVG, from metrics.jsonl.
std::string curves_html(const fs::path& metrics, std::int64_t last_step);

}  // namespace gputrain
