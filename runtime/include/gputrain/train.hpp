// Training in worker processes, one per rank.
#pragma once

#include <gputrain/config.hpp>
#include <gputrain/devices.hpp>
#include <gputrain/tensor.hpp>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <variant>
#include <vector>

namespace gputrain {

// Everything was checked, and the workers are starting.
struct Started {
  Plan plan;
  std::filesystem::path folder;
  std::string precision;
  std::int64_t parameters = 0, train_samples = 0, val_samples = 0, total_steps = 0, steps_per_epoch = 0;
};

struct Note {
  std::string text;
};

// Steps and epochs count from 1. The loss is the mean since the last logged line.
struct Progress {
  std::int64_t step = 0, epoch = 0;
  double loss = 0, lr = 0, samples_per_s = 0;
  bool logged = false;  // a line of metrics.jsonl; the others come about ten times a second
};

struct Validation {
  std::int64_t step = 0, epoch = 0;
  double loss = 0;
  std::optional<double> accuracy, balanced_accuracy;  // empty for regression
  std::int64_t samples = 0;
  bool best = false;
};

using Event = std::variant<Started, Note, Progress, Validation>;

// Of the mean step, in milliseconds, on the rank that waits longest for the others.
struct StepSplit {
  double compute = 0;
  double data = 0;   // gathering and augmenting the batch
  double ranks = 0;  // exchanging gradients and waiting for other ranks, where computing does not hide it
  double host = 0;   // the device idle between steps
};

// A reason why the run was slow. docs/performance.md lists the causes.
struct Finding {
  std::string cause, explanation;
};

// The validation figures are those of the final weights.
struct Summary {
  std::string status;  // "completed", "stopped_early" by train.patience, or "stopped" on request
  std::string backend, precision;
  int world_size = 0;
  std::int64_t steps = 0;
  std::int64_t skipped_steps = 0;  // by fp16, while it looked for a loss scale
  double train_loss = 0;           // the mean over the last logged interval
  std::optional<double> val_loss, val_accuracy, val_balanced_accuracy;
  std::int64_t val_samples = 0;
  std::optional<std::int64_t> best_step;
  double step_ms = 0, samples_per_s = 0, first_step_s = 0, total_s = 0;
  StepSplit step_split_ms;
  std::vector<Finding> diagnosis;
  std::optional<std::int64_t> peak_device_mib;
  std::filesystem::path folder;
  std::optional<std::int64_t> resumed_from_step;  // of the last attempt, which the timings describe
  int restarts = 0;
};

// How several processes, on one node or many, form one run. Each calls `train` with the same config.
struct Tasks {
  bool join_launcher = false;               // the tasks of torchrun, mpirun or srun, innermost first
  std::optional<int> nodes = std::nullopt;  // or so many that were started by hand
  int node_rank = 0;
  std::string rendezvous = {};  // HOST:PORT on node 0; needed with `nodes`
};

struct LabelledArrays {
  Tensor inputs, targets;
};

// For `data: {format: host}`. It is copied to shared memory before the run is announced as Started.
struct HostData {
  LabelledArrays train;
  std::optional<LabelledArrays> val = std::nullopt;  // else data.val_fraction is held out
};

using OnEvent = std::function<void(const Event&)>;

// Both callbacks run on the caller's thread. What they throw stops the run too, and then leaves `train`.
struct TrainOptions {
  OnEvent on_event = nullptr;
  bool overwrite = false;     // replace the run that output.dir holds
  bool resume = false;        // continue it from its newest checkpoint
  int max_restarts = 0;       // from the newest checkpoint, after a crash or a hang
  std::stop_token stop = {};  // makes every rank stop at the same step, with a checkpoint
  Tasks tasks = Tasks();
  std::function<bool(const Event&)> stop_when = nullptr;  // true does what `stop` does
  std::optional<HostData> data = std::nullopt;
};

// Shows events on stderr, as the command line does.
OnEvent print_progress();

// Throws InputError, DeviceError or RunError.
Summary train(const Config& config, const TrainOptions& options = {});

std::string to_json(const Summary& summary);

}  // namespace gputrain
