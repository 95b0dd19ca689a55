// The messages between the processes of a run, and their encoding.
// A run has one or more tasks, each a launcher process that starts one worker process per local rank. Task 0
// is the coordinator, which plans and records the run. The other tasks are agents, which start workers for
// it.
#pragma once

#include <gputrain/train.hpp>

#include <algorithm>
#include <variant>

#include "nn/graph/collective.hpp"
#include "nn/step/generator.hpp"
#include "runtime/base/json.hpp"
#include "runtime/base/task_result.hpp"
#include "runtime/config/settings.hpp"
#include "runtime/data/load_dataset.hpp"
#include "runtime/devices/local_devices.hpp"
#include "runtime/formats/tensor_scan.hpp"
#include "runtime/metrics/eval_stats.hpp"
#include "runtime/os/channel.hpp"
#include "runtime/run/checkpoint.hpp"

namespace gputrain {

// The file descriptors that a worker inherits, numbered from Process::first_passed: the socket to its
// launcher, the shared memory with the samples, and then the sockets to other ranks.
enum PassedDescriptor { control_descriptor, data_descriptor, first_peer_descriptor };

// The GPU that a worker uses.
struct GpuAssignment {
  std::string uuid;
  std::optional<int> numa_node;                  // The NUMA node to bind the worker to.
  std::optional<std::int64_t> free_mib_before;   // Free memory before the run started.
  std::optional<std::int64_t> memory_limit_mib;  // This rank's part of devices.memory_limit.
  std::int64_t room_mib = 0;                     // Memory available for this rank's tensors.
};

// Has a single worker act as one of several ranks.
struct Emulation {
  nn::Link link;
  bool is_instant = false;  // If true, the collectives cost nothing.
};

// The prompts that a worker is to continue.
struct GenerationJob {
  std::vector<std::vector<int>> prompts;
  std::vector<std::vector<int>> endings;  // A continuation stops after any of these.
  int max_tokens = 0;
  int capacity = 0;  // No prompt and its continuation may have more tokens together.
  nn::TokenSampler sampler;
  std::uint64_t seed = 0;

  // Returns the length of the ending that a continuation ends with, or zero.
  std::size_t ending_of(std::span<const int> tokens) const {
    for (const std::vector<int>& ending : endings) {
      if (std::ranges::equal(tokens.last(std::min(ending.size(), tokens.size())), ending))
        return ending.size();
    }
    return 0;
  }
};

// The only message that a worker receives. It says what the worker is to do.
struct WorkerJob {
  enum Purpose {
    train,
    evaluate,      // Computes metrics on the validation samples.
    predict,       // Sends the model's outputs for the validation samples.
    generate,      // Sends the tokens that continue some prompts.
    time_step,     // Times a training step, without the other ranks.
    time_scaling,  // Times a training step with the other ranks, each on the whole batch.
    time_hardware  // Runs the hardware benchmarks of `gputrain bench`.
  };

  int rank = 0;
  std::vector<int> batches;  // The batch size of every rank.
  Purpose purpose = train;
  std::string config;  // The resolved config, as YAML.
  std::string folder;  // The run folder.
  std::string precision;
  DataDescription data;
  Properties data_properties;  // Sizes and checksums of the data, to store in checkpoints.
  std::optional<GpuAssignment> gpu;
  int threads = 1;
  std::optional<std::int64_t> host_memory_mib;  // As in RankPlan. In a sweep, it is this run's part.
  std::optional<std::string> checkpoint;        // The path of the checkpoint to resume from.
  // True if a stop was requested before the worker started. A signal might reach it only after some steps.
  bool is_stopped = false;
  std::optional<Emulation> emulation;
  GenerationJob generation;
  KnownScans scans;  // They spare the ranks from checking the weights again.
  bool is_on_one_node = true;
  bool tunes = true;    // False if the job is too short to win back the time that tuning takes.
  nn::Savings savings;  // The config may have `auto` for these.

  bool times_a_step() const { return purpose == time_step || purpose == time_scaling; }
};

// Lets the coordinator measure the start-up time.
struct FirstStepDone {};

// The model's outputs for consecutive validation samples, starting at index `first`.
struct Outputs {
  int first = 0;
  std::vector<float> values;
};

// A line from a Meter.
struct SlowWork {
  std::string text;
};

struct GeneratedToken {
  int prompt = 0, token = 0;
};

// Says that a checkpoint was written under a temporary name. The coordinator commits it once the metrics up
// to that step are on disk too.
struct CheckpointStaged {
  std::int64_t step = 0;
};

// A worker sends a heartbeat several times a second, so that the coordinator can detect a hang.
struct Heartbeat {
  // A rank goes through the activities in this order. `tuning` is building the step and choosing its kernels,
  // and `loading` is loading the weights.
  enum Activity { starting, init_nccl, first_collective, tuning, loading, training, validating, saving };

  Activity activity = starting;
  std::int64_t step = 0;      // The last step that was started.
  std::int64_t progress = 0;  // A counter that grows whenever the worker makes progress.
  bool is_waiting_for_peers = false, is_stopping = false;
};

// Statistics of a GPU that NVML sampled during training.
struct GpuConditions {
  double mean_processes = 0;  // The mean number of processes computing on the GPU.
  double part_slowed_by_heat = 0, part_slowed_by_power = 0;  // Fractions of the time.
  double mean_clock_mhz = 0;
  PcieLink pcie;  // The highest generation and width seen.
};

// The last message of a worker that succeeded. Which fields are set depends on the job.
struct WorkerResult {
  std::int64_t steps = 0;          // Steps run by this worker, not counting those before a resume.
  std::int64_t skipped_steps = 0;  // Steps that fp16 loss scaling skipped.
  TrainerState trainer_state;
  EvalStats stats;
  double step_ms = 0;
  StepSplit split;
  std::int64_t ops_per_step = 0;
  std::optional<GpuConditions> conditions;
  std::map<std::string, double> hardware;  // The results of time_hardware, by metric.
  std::optional<std::int64_t> peak_device_mib;
  std::string weights_fingerprint;  // A checksum of the final weights, which must be equal on all ranks.
  // Set if the run stopped, with a checkpoint, because a sample could not be read.
  std::optional<std::string> data_error;
  nn::DType exchange = nn::DType::f32;  // The type in which the gradients travelled.
};

// The last message of a worker that failed.
struct WorkerFailure {
  enum Kind {
    transient,    // A restart may help.
    permanent,    // A restart would fail again, as with a full disk.
    bad_input,    // The config or a file is wrong.
    peer_lost,    // Another process failed first, so its error is the one to report.
    disagreement  // The ranks' weights differ. Only rank 0 reports this.
  };

  std::string message;
  Kind kind = transient;
  Heartbeat::Activity activity = Heartbeat::starting;  // What the worker was doing, if it could say.
  std::vector<int> suspects;                           // The ranks at fault, as far as they are known.
};

// A message from a worker to its launcher. Only rank 0 sends Note, SlowWork, Progress, Validation,
// FirstStepDone and CheckpointStaged.
using WorkerMessage = std::variant<Note, Progress, Validation, FirstStepDone, CheckpointStaged, Outputs,
                                   GeneratedToken, Heartbeat, WorkerResult, WorkerFailure, SlowWork>;

// Everything that a task needs to start one worker.
struct WorkerSpec {
  RankPlan rank;
  WorkerJob job;
  std::map<std::string, std::string> environment;          // Environment variables to set.
  std::map<std::string, std::string> default_environment;  // Variables to set unless the user has.
};

// Tasks send this message regularly, so that silence means a lost task.
struct KeepAlive {};

// An agent's first message. The coordinator plans with the devices, and checks that the settings and the data
// match its own.
struct TaskRegistration {
  TaskDevices devices;
  Properties settings, data;
};

// Tells an agent to kill any workers that it has, and to start these.
struct StartWorkers {
  int attempt = 0;  // Counts the times that the run has started workers.
  std::string coordinator_host;
  std::vector<WorkerSpec> specs;
};

// A worker's message, tagged with its sender and with the attempt that started the sender.
struct RankMessage {
  int rank = 0;
  WorkerMessage message;
  int attempt = 0;
};

// A message between the coordinator and an agent. An agent loads its data as the DataRequest says, sends one
// TaskRegistration, and then forwards its workers' messages until it receives a TaskResult. It answers a
// Recheck with another TaskRegistration.
using TaskMessage =
    std::variant<KeepAlive, DataRequest, TaskRegistration, StartWorkers, RankMessage, Recheck, TaskResult>;

Json encode(const TaskMessage& message);
TaskMessage decode_task_message(const Json& message);
Json encode(const WorkerJob& job);
WorkerJob decode_job(const Json& message);
void send_worker_message(const Channel& channel, const WorkerMessage& message);
WorkerMessage receive_worker_message(const Channel& channel);

}  // namespace gputrain
