// Reads the metrics.jsonl of a run folder.
#pragma once

#include <map>
#include <vector>

#include "runtime/base/files.hpp"

namespace gputrain {

constexpr const char* metrics_file = "metrics.jsonl";

using Series = std::vector<std::pair<std::int64_t, double>>;  // Steps and their values.
using Metrics = std::map<std::string, Series>;

// Skips a line that is incomplete, as the last one of a live run may be.
Metrics read_metrics(const fs::path& folder);

// Returns the length of the file up to the first line that is incomplete or belongs to a later step.
std::size_t bytes_through_step(const fs::path& metrics, std::int64_t step);

}  // namespace gputrain
