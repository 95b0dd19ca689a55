// Formats a comparison of runs as text. The public header sweep.hpp declares to_json and to_html for it.
#pragma once

#include <gputrain/sweep.hpp>

namespace gputrain {

std::string describe(const Comparison& comparison);

// Returns whether a file that starts with these bytes is a page that to_html has made.
bool is_comparison_page(std::string_view start);

}  // namespace gputrain
