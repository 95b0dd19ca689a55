// `gputrain bench` times the selected devices, in the same worker processes that would train on them.
#pragma once

#include <gputrain/config.hpp>
#include <gputrain/devices.hpp>

#include <functional>
#include <optional>
#include <vector>

#include "nn/graph/collective.hpp"

namespace gputrain {

struct Workload {
  std::string name;
  Config config;
  bool needs_gpu = false;  // True if the model is too slow to time on a CPU.
};

// Returns the workloads in configs/bench/, which are embedded at build time.
std::vector<Workload> builtin_workloads();

struct StepTiming {
  std::string workload, precision;
  int batch = 0;
  std::optional<int> context;  // Empty unless the samples are tokens.
  double step_ms = 0;
  std::optional<std::string> error;  // Set if the workload failed; step_ms is then meaningless.
};

struct RankResults {
  RankPlan rank;
  std::map<std::string, double> hardware;  // Measurements by metric name.
  std::vector<StepTiming> steps;
};

struct BenchResults {
  std::vector<RankResults> ranks;
};

// Runs the hardware benchmarks and then the workloads, on the devices that the first workload's config
// selects. Each rank times a workload independently, on the whole batch.
BenchResults bench(const std::vector<Workload>& workloads,
                   const std::function<void(const std::string&)>& on_note);

std::string to_json(const BenchResults& results);
std::string describe(const BenchResults& results);

struct ScalingRow {
  int ranks = 1;
  double step_ms = 0;
  double exposed_ms = 0;  // How much longer the step takes than it would if the exchange cost nothing.
  // One rank's step time over this one. If one rank cannot hold the step, it is the part that is not exposed.
  double efficiency = 1;
  std::optional<std::int64_t> peak_device_mib;
  std::string settings;  // The passes, the savings and the exchange that were used, in words.
};

struct ScalingResults {
  std::string precision;
  int batch = 0;                     // On each rank.
  std::optional<nn::Link> emulated;  // Set if one device has stood in for all ranks.
  std::vector<ScalingRow> rows;
};

// Times a config's step on 1, 2, 4 and so on of the selected devices, and then on all of them. Each rank has
// the whole batch. With `emulated`, it uses only the first device.
ScalingResults measure_scaling(const Config& config, const std::optional<nn::Link>& emulated,
                               const std::function<void(const std::string&)>& on_note);

std::string to_json(const ScalingResults& results);
std::string describe(const ScalingResults& results);

// Returns the theoretical peak of each metric that can be derived from the GPU's attributes.
std::map<std::string, double> peaks_of(const Gpu& gpu);

}  // namespace gputrain
