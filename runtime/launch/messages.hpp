// What the launcher and its workers say to each other.
#pragma once

#include <gputrain/train.hpp>

#include <variant>

#include "runtime/data/dataset.hpp"
#include "runtime/support/json.hpp"

namespace gputrain {

// A worker's descriptors, in this order from Process::first_passed on. The rest join it to other ranks.
enum PassedDescriptor { control_descriptor, data_descriptor, first_peer_descriptor };

struct GpuAssignment {
  std::string uuid;
  std::optional<int> numa_node;                                   // to bind to
  std::optional<std::int64_t> free_mib_before, memory_limit_mib;  // the limit is this rank's part
};

// The one message that a worker receives.
struct Job {
  enum Purpose { train, time_step, time_hardware };

  int rank = 0;
  std::vector<int> batches;  // of all ranks
  Purpose purpose = train;
  std::string config, folder, precision;
  DataDescription data;
  std::optional<GpuAssignment> gpu;
  int threads = 1;
};

struct FirstStepDone {};

// What NVML showed of a GPU while it trained.
struct GpuConditions {
  double mean_processes = 0;  // that computed on it
  double part_slowed_by_heat = 0, part_slowed_by_power = 0;
  double mean_clock_mhz = 0;
  PcieLink pcie;  // at its best
};

struct Outcome {
  std::int64_t steps = 0, skipped_steps = 0;
  bool stopped_early = false;
  double step_ms = 0;
  StepSplit split;
  std::int64_t ops_per_step = 0;
  std::optional<GpuConditions> conditions;
  std::map<std::string, double> hardware;  // what time_hardware measured
  std::optional<std::int64_t> peak_device_mib;
  std::string weights_fingerprint;
};

struct Failure {
  std::string message;
  bool follows_another = false;
};

// A worker's last is an Outcome or a Failure. Only rank 0 sends the other kinds.
using Report = std::variant<Progress, Validation, FirstStepDone, Outcome, Failure>;

Json encode(const Job& job);
Json encode(const Report& report);
Job decode_job(const Json& message);
Report decode_report(const Json& message);

}  // namespace gputrain
