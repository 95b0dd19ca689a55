// Formats inventories, plans, summaries and comparisons as text for the terminal.
#pragma once

#include <gputrain/sweep.hpp>
#include <gputrain/train.hpp>

#include <string>

namespace gputrain {

std::string describe(const Inventory& inventory);
std::string describe(const Plan& plan);
std::string describe(const Summary& summary);
std::string describe(const Validation& validation);
std::string describe(const Comparison& comparison);
std::string describe_progress(const Started& run, const Progress& progress);

// Returns whether a file that starts with these bytes is a page that to_html has made of a comparison.
bool is_comparison_page(std::string_view start);

// Returns a path relative to the working folder if it is inside that folder, and otherwise unchanged.
std::string short_path(const std::filesystem::path& path);

}  // namespace gputrain
