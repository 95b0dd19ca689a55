// Declares `sweep`, which trains every combination of some settings on this machine, and `compare`, which
// ranks run folders.
#pragma once

#include <gputrain/train.hpp>

namespace gputrain {

struct ComparedRun {
  std::filesystem::path folder;
  // One of Summary's, or "failed", "unfinished" (running, or killed) or "not_started".
  std::string status;
  std::string error = {};
  // The dotted keys that differ between the runs. Each value is JSON, and null where the key does not apply.
  std::map<std::string, std::string> settings = {};
  std::string monitor = {};                   // The figure of train.monitor, such as "val_loss".
  std::optional<double> best = std::nullopt;  // Its best value so far.
  // Why this run's `best` cannot be compared with that of most others: "other figure", "other loss" or
  // "other data". It is empty if it can.
  std::string mark = {};
};

// The runs are sorted best first.
struct Comparison {
  std::vector<ComparedRun> runs;
};

// Each folder is a run's or a sweep's. Throws InputError.
Comparison compare(const std::vector<std::filesystem::path>& folders);

std::string to_json(const Comparison& comparison);
// Returns a self-contained page, with the curves that it reads from the runs' folders.
std::string to_html(const Comparison& comparison);

// The callbacks run on the sweep's threads, one call at a time. An exception from either stops the sweep, and
// `sweep` then rethrows it.
struct SweepOptions {
  std::vector<std::string> sweeps;  // Each has the form KEY=A,B,C.
  int ranks_per_run = 1;
  bool overwrite = false, resume = false;  // These four are as in TrainOptions, for every run.
  int max_restarts = 0;
  std::stop_token stop = {};
  // It gets each run's events with that run's folder, and the sweep's own notes with an empty path.
  std::function<void(const std::filesystem::path&, const Event&)> on_event = nullptr;
  // It is called for every run once all are checked, and again when each has ended.
  std::function<void(const ComparedRun&)> on_status = nullptr;
};

// Trains in subfolders of output.dir, on the GPUs or CPU ranks that the config selects. A run that fails has
// that status in the result. Throws InputError or DeviceError if the sweep cannot start.
Comparison sweep(const Config& config, const SweepOptions& options);

}  // namespace gputrain
