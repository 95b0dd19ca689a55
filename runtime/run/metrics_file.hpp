// Reads the metrics.jsonl of a run folder.
#pragma once

#include <fstream>
#include <map>
#include <vector>

#include "runtime/base/files.hpp"
#include "runtime/base/json.hpp"

namespace gputrain {

constexpr const char* metrics_file = "metrics.jsonl";

using Series = std::vector<std::pair<std::int64_t, double>>;  // Steps and their values.
using Metrics = std::map<std::string, Series>;

// Skips a line that is incomplete, as the last one of a live run may be.
inline Metrics read_metrics(const fs::path& folder) {
  Metrics metrics;
  std::ifstream input(folder / metrics_file);
  for (std::string line; std::getline(input, line);) {
    const Json entry = parse_json(line).value_or(Json());
    if (!entry.contains("step") || !entry["step"].is_number_integer()) continue;
    for (const auto& field : entry.items()) {
      if (field.value().is_number())
        metrics[field.key()].emplace_back(entry["step"].get<std::int64_t>(), field.value().get<double>());
    }
  }
  return metrics;
}

}  // namespace gputrain
