// What launchers say to their workers, and to each other.
#pragma once

#include <gputrain/train.hpp>

#include <variant>

#include "runtime/base/json.hpp"
#include "runtime/base/task_result.hpp"
#include "runtime/data/dataset.hpp"
#include "runtime/devices/task_devices.hpp"
#include "runtime/metrics/eval_stats.hpp"
#include "runtime/run/trainer_state.hpp"

namespace gputrain {

// A worker's descriptors, in this order from Process::first_passed on. The rest join it to other ranks.
enum PassedDescriptor { control_descriptor, data_descriptor, first_peer_descriptor };

struct GpuAssignment {
  std::string uuid;
  std::optional<int> numa_node;                                   // to bind to
  std::optional<std::int64_t> free_mib_before, memory_limit_mib;  // the limit is this rank's part
  std::int64_t room_mib = 0;                                      // for this rank's tensors
};

// The one message that a worker receives.
struct Job {
  enum Purpose { train, evaluate, predict, time_step, time_hardware };

  int rank = 0;
  std::vector<int> batches;  // of all ranks
  Purpose purpose = train;
  std::string config, folder, precision;
  DataDescription data;
  Properties data_properties;
  std::optional<GpuAssignment> gpu;
  int threads = 1;
  std::optional<std::string> checkpoint;  // to continue from
};

struct FirstStepDone {};

// Of validation samples from `first` on.
struct Outputs {
  int first = 0;
  std::vector<float> values;
};

// The launcher commits it, once the metrics that led up to it are on the disk too.
struct CheckpointStaged {
  std::int64_t step = 0;
};

// A worker's sign of life, several times a second.
struct Heartbeat {
  // In the order in which a rank passes through them.
  enum Activity { starting, joining, tuning, loading, training, validating, saving };

  Activity activity = starting;
  std::int64_t step = 0;      // the last that was started
  std::int64_t progress = 0;  // grows while it gets anything done
  bool waits_for_ranks = false, was_asked_to_stop = false;
};

// What NVML showed of a GPU while it trained.
struct GpuConditions {
  double mean_processes = 0;  // that computed on it
  double part_slowed_by_heat = 0, part_slowed_by_power = 0;
  double mean_clock_mhz = 0;
  PcieLink pcie;  // at its best
};

struct Outcome {
  std::int64_t steps = 0;  // that this worker ran
  std::int64_t skipped_steps = 0;
  TrainerState trainer_state;
  EvalStats stats;
  double step_ms = 0;
  StepSplit split;
  std::int64_t ops_per_step = 0;
  std::optional<GpuConditions> conditions;
  std::map<std::string, double> hardware;  // what time_hardware measured
  std::optional<std::int64_t> peak_device_mib;
  std::string weights_fingerprint;
};

struct Failure {
  enum Kind { crash, lasting, bad_input, consequence };  // a restart can help only the first

  std::string message;
  Kind kind = crash;
};

// A worker's last is an Outcome or a Failure. All send pulses and outputs, and only rank 0 the other kinds.
using Report =
    std::variant<Progress, Validation, FirstStepDone, CheckpointStaged, Outputs, Heartbeat, Outcome, Failure>;

struct WorkerOrder {
  RankPlan rank;
  Job job;
  std::map<std::string, std::string> variables, default_variables;
};

struct KeepAlive {};

struct Offer {
  TaskDevices devices;
  Properties settings, data;
};

// It ends the one before.
struct Attempt {
  int number = 0;
  std::string leader_host;
  std::vector<WorkerOrder> orders;
};

struct RankReport {
  int rank = 0;
  Report report;
  int attempt = 0;
};

// Between the leader and another task, which sends one Offer, and then relays reports until it gets the
// TaskResult.
using Dispatch = std::variant<KeepAlive, Offer, Attempt, RankReport, TaskResult>;

Json encode(Dispatch dispatch);
Dispatch decode_dispatch(const Json& message);
Json encode(Job job);
Json encode(Report report);
Job decode_job(const Json& message);
Report decode_report(const Json& message);

}  // namespace gputrain
