#include "runtime/run/metrics_file.hpp"

#include <fstream>

#include "runtime/base/json.hpp"

namespace gputrain {

Metrics read_metrics(const fs::path& folder) {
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

std::size_t bytes_through_step(const fs::path& metrics, std::int64_t step) {
  std::ifstream input(metrics);
  std::size_t bytes = 0;
  for (std::string line; std::getline(input, line) && !input.eof(); bytes += line.size() + 1) {
    const Json entry = parse_json(line).value_or(Json());
    if (!entry.contains("step") || entry["step"] > step) break;
  }
  return bytes;
}

}  // namespace gputrain
