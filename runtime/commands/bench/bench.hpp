// `gputrain bench`: what the selected devices can do, measured by the workers that would train on them.
#pragma once

#include <gputrain/devices.hpp>

#include <functional>

namespace gputrain {

struct Workload {
  std::string name;
  Config config;
  bool needs_gpu = false;  // too slow to time on a CPU
};

// Those of configs/bench/, on less data.
std::vector<Workload> builtin_workloads();

struct StepTiming {
  std::string workload, precision;
  int batch = 0;
  double step_ms = 0;
  std::optional<std::string> error;  // in place of the figures
};

struct RankResults {
  RankPlan rank;
  std::map<std::string, double> hardware;
  std::vector<StepTiming> steps;
};

struct BenchResults {
  std::vector<RankResults> ranks;
};

// The first workload's config selects the devices. Each rank times a workload alone, on the whole batch.
BenchResults bench(const std::vector<Workload>& workloads,
                   const std::function<void(const std::string&)>& on_note);

std::string to_json(const BenchResults& results);
std::string describe(const BenchResults& results);

}  // namespace gputrain
