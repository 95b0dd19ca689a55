// Formats a comparison of runs as text. The public header sweep.hpp declares to_json and to_html for it.
#pragma once

#include <gputrain/sweep.hpp>

namespace gputrain {

std::string describe(const Comparison& comparison);

}  // namespace gputrain
