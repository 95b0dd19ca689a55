// The folder that a run writes, locked for as long as this lives.
#pragma once

#include <gputrain/train.hpp>

#include <map>

#include "runtime/config/settings.hpp"
#include "runtime/formats/event_file.hpp"
#include "runtime/os/slurm_job.hpp"
#include "runtime/run/folder_lock.hpp"

namespace gputrain {

class RunFolder {
 public:
  static constexpr const char* final_weights = "model.safetensors";
  static constexpr const char* best_weights = "best.safetensors";
  static fs::path checkpoint_path(const fs::path& folder, std::int64_t step);
  static std::map<std::int64_t, fs::path> checkpoints(const fs::path& folder);  // by step

  // The folder of a run that is to be continued, by `resume` or by a requeued Slurm job. Otherwise throws the
  // InputError that `create` would.
  static std::optional<RunFolder> reopen(const Settings& settings, const TrainOptions& options);
  // Empty of any earlier run.
  static RunFolder create(const Settings& settings, const TrainOptions& options);

  const fs::path& path() const { return path_; }

  fs::path metrics_path() const;
  static std::optional<Summary> stored_summary(const fs::path& folder);

  // For a start from the beginning.
  void check_inputs_are_elsewhere(const Settings& settings) const;

  // The rest throw RunError.
  void begin(const Settings& settings, const Plan& plan) const;
  // Takes back what was recorded after that step.
  void rewind_to(std::int64_t step);
  void write(const Plan& plan) const;
  void append(const Progress& progress) const;
  void append(const Validation& validation) const;
  // Of one that a worker has staged. Only then do the oldest go.
  void commit_checkpoint(std::int64_t step, int keep) const;
  void write_report(const std::string& html) const;
  void write(const Summary& summary) const;
  // Best effort, since the folder may be what failed.
  void write_failure(const std::string& message) const;

 private:
  RunFolder(fs::path path, std::unique_ptr<FolderLock> lock)
      : path_(std::move(path)), lock_(std::move(lock)) {}
  static RunFolder lock(const fs::path& path);
  static std::optional<RunFolder> reopen_after_requeue(const Settings& settings, const SlurmJob& job);

  fs::path to_write(const fs::path& name) const;

  fs::path path_;
  std::unique_ptr<FolderLock> lock_;
  std::optional<EventFile> events_;
};

}  // namespace gputrain
