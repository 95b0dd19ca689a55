// `gputrain bench`: measures the speed of the selected devices, in the same worker processes that would train
// on them.
#pragma once

#include <gputrain/devices.hpp>

#include <functional>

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

}  // namespace gputrain
