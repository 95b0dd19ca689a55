// `gputrain bench --scaling`: times a config's step on more and more ranks, each with the whole batch.
#pragma once

#include <gputrain/config.hpp>

#include <functional>
#include <optional>
#include <vector>

#include "nn/graph/collective.hpp"

namespace gputrain {

struct ScalingRow {
  int ranks = 1;
  double step_ms = 0;
  double exposed_ms = 0;  // How much longer the step takes than it would if the exchange cost nothing.
  double efficiency = 1;  // One rank's step time over this one.
};

struct ScalingResults {
  std::string precision;
  int batch = 0;                     // On each rank.
  std::optional<nn::Link> emulated;  // Set if one device has stood in for all ranks.
  std::vector<ScalingRow> rows;
};

// Uses 1, 2, 4 and so on of the selected devices, and then all of them. With `emulated`, it uses only the
// first.
ScalingResults measure_scaling(const Config& config, const std::optional<nn::Link>& emulated,
                               const std::function<void(const std::string&)>& on_note);

std::string to_json(const ScalingResults& results);
std::string describe(const ScalingResults& results);

}  // namespace gputrain
