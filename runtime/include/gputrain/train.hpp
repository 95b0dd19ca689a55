// Declares `train`, which runs a whole training in worker processes, one per rank, and the events and summary
// that it reports.
#pragma once

#include <gputrain/config.hpp>
#include <gputrain/devices.hpp>
#include <gputrain/tensor.hpp>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <variant>
#include <vector>

namespace gputrain {

// Started is sent once the config and data have been checked, as the workers start.
struct Started {
  Plan plan;
  std::filesystem::path folder;
  std::string precision;
  std::int64_t parameters = 0, train_samples = 0, val_samples = 0, total_steps = 0, steps_per_epoch = 0;
};

// A Note is a remark or warning for the user.
struct Note {
  std::string text;
};

// Progress is sent during training. Steps and epochs count from 1. The loss is the mean since the last line
// of metrics.jsonl.
struct Progress {
  std::int64_t step = 0, epoch = 0;
  double loss = 0, lr = 0, samples_per_s = 0;
  // True if this event is also a line of metrics.jsonl. Unlogged events come about ten times a second.
  bool logged = false;
  std::optional<double> tokens_per_s = std::nullopt;  // Empty unless the samples are tokens.
};

// Validation is sent after each pass over the validation samples.
struct Validation {
  std::int64_t step = 0, epoch = 0;
  double loss = 0;
  std::optional<double> accuracy, balanced_accuracy;  // Empty for a regression and for tokens.
  std::int64_t samples = 0;
  bool best = false;                                // True if train.monitor has its best value so far.
  std::optional<double> perplexity = std::nullopt;  // Empty unless the samples are tokens.
  // Those of "f1", "auc", "r2", "mae", "iou" and "dice" that apply.
  std::map<std::string, double> figures = {};
};

using Event = std::variant<Started, Note, Progress, Validation>;

// StepSplit is the average step time by phase, in milliseconds, on the rank that waits longest for the
// others.
struct StepSplit {
  double compute = 0;  // The forward pass, the backward pass and the update.
  double data = 0;     // Gathering and augmenting the batch.
  double ranks = 0;    // Exchanging gradients and waiting for other ranks, unless overlapped with compute.
  double host = 0;     // Time for which the device is idle between steps.
};

// A Finding is one reason why the run was slow. docs/performance.md lists the causes.
struct Finding {
  std::string cause, explanation;
};

// A GpuChange says with which GPUs a run went on after a failure or a move.
struct GpuChange {
  std::int64_t step = 0;  // The steps that were done before.
  std::vector<int> gpus;  // nvidia-smi's numbers, in rank order.
  std::string reason;
};

// A Summary describes a run that has ended. Its val_ figures are those of the final weights.
struct Summary {
  // The status is "completed", "stopped_early" (by train.patience) or "stopped" (on request).
  std::string status;
  std::string backend, precision;
  int world_size = 0;
  std::int64_t steps = 0;
  std::int64_t skipped_steps = 0;  // Steps that fp16 training skipped while it searched for a loss scale.
  double train_loss = 0;           // The mean over the last logged interval.
  std::optional<double> val_loss, val_accuracy, val_balanced_accuracy;
  std::int64_t val_samples = 0;
  std::optional<std::int64_t> best_step;
  double step_ms = 0, samples_per_s = 0, first_step_s = 0, total_s = 0;
  StepSplit step_split_ms;
  std::vector<Finding> diagnosis;
  std::optional<std::int64_t> peak_device_mib;
  std::filesystem::path folder;
  // The step at which the last attempt resumed. The timings describe only that attempt.
  std::optional<std::int64_t> resumed_from_step;
  int restarts = 0;
  // The validation of the best weights, which `eval` and `predict` use.
  std::optional<Validation> best = std::nullopt;
  // These two are empty unless the samples are tokens.
  std::optional<double> val_perplexity = std::nullopt, tokens_per_s = std::nullopt;
  bool saved = true;                               // The value of output.save.
  std::map<std::string, double> val_figures = {};  // As in Validation::figures.
  std::vector<GpuChange> gpu_changes = {};
};

// Tasks says how several processes, on one node or many, form one run. Each process is a task, and calls
// `train` with the same config.
struct Tasks {
  // If true, the tasks are those that torchrun, mpirun or srun started, looked for in that order.
  bool join_launcher = false;
  // `nodes` is the number of tasks if they are started by hand, one on each node.
  std::optional<int> nodes = std::nullopt;
  int node_rank = 0;
  std::string rendezvous = {};  // HOST:PORT on node 0. Required with `nodes`.
};

struct LabelledArrays {
  Tensor inputs, targets;
};

// HostData is the data set for `data: {format: host}`. The arrays are copied to shared memory before the
// Started event.
struct HostData {
  LabelledArrays train;
  std::optional<LabelledArrays> val = std::nullopt;  // If empty, data.val_fraction of `train` is held out.
};

using OnEvent = std::function<void(const Event&)>;

// `on_event` and `stop_when` run on the caller's thread. An exception from either stops the run, and `train`
// then rethrows it.
struct TrainOptions {
  OnEvent on_event = nullptr;
  bool overwrite = false;     // Replaces the run that output.dir holds.
  bool resume = false;        // Continues the run in output.dir from its newest checkpoint.
  int max_restarts = 0;       // How often to restart from the newest checkpoint after a crash or hang.
  std::stop_token stop = {};  // Stops every rank at the same step, with a checkpoint.
  Tasks tasks = Tasks();
  std::function<bool(const Event&)> stop_when = nullptr;  // Returning true has the effect of `stop`.
  std::optional<HostData> data = std::nullopt;
};

// Returns a callback that prints events on stderr, as the command line does.
OnEvent print_progress();

// Trains until the run ends or is stopped. Throws InputError, DeviceError or RunError.
Summary train(const Config& config, const TrainOptions& options = {});

// Has the run that is training in that folder go on with other GPUs, and returns once it has let go of the
// old ones. `gpus` has the syntax of --gpus. Throws InputError or DeviceError if the run goes on as it was.
GpuChange move_run(const std::filesystem::path& folder, const std::string& gpus);

std::string to_json(const Summary& summary);

}  // namespace gputrain
