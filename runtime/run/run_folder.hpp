// The folder in which a run writes its config, plan, metrics, checkpoints and summary. The folder is locked
// for the lifetime of a RunFolder.
#pragma once

#include <gputrain/train.hpp>

#include <map>

#include "runtime/config/settings.hpp"
#include "runtime/formats/event_file.hpp"
#include "runtime/hub/model_source.hpp"
#include "runtime/os/slurm_job.hpp"
#include "runtime/run/folder_lock.hpp"

namespace gputrain {

class RunFolder {
 public:
  static fs::path checkpoint_path(const fs::path& folder, std::int64_t step);
  static std::map<std::int64_t, fs::path> checkpoints(const fs::path& folder);  // The keys are steps.

  // Locks the folder of a run that --resume or a requeued Slurm job continues. For a new run it returns
  // nothing, after making the checks of `create`, so that a bad folder is reported early.
  static std::optional<RunFolder> reopen(const Settings& settings, const TrainOptions& options);
  // Creates and locks the folder of a new run, and removes the files of a run that it overwrites.
  static RunFolder create(const Settings& settings, const TrainOptions& options);

  const fs::path& path() const { return path_; }

  // Returns "" if the folder has no summary.json.
  static std::string stored_summary_text(const fs::path& folder);
  // Returns nothing if the folder has no summary.json, or if the run failed.
  static std::optional<Summary> stored_summary(const fs::path& folder);

  // Returns whether the number of passes in config.yaml is the run's own choice, as plan.json records.
  static bool chose_its_passes(const fs::path& folder);
  // Returns "" if the run is not on images, or began before runs stored such a list.
  static std::string stored_file_list(const fs::path& folder);

  // Throws InputError if starting from step 0 would remove the file in model.weights.
  void check_inputs_are_elsewhere(const Settings& settings) const;

  // The functions below throw RunError if a write fails or the lock has been lost.
  // `begin` creates the subfolders, and writes the plan, the resolved config and any list of images.
  void begin(const Settings& settings, const Plan& plan, const std::string& file_list) const;
  // Discards the metrics after `step`, marks later checkpoints as damaged, and opens a new event file.
  void rewind_to(std::int64_t step);
  void write(const Plan& plan) const;
  void append(const Progress& progress) const;
  void append(const Validation& validation) const;
  // Commits a checkpoint that a worker has staged, then deletes all but the newest `keep`.
  void commit_checkpoint(std::int64_t step, int keep) const;
  void write_report(const std::string& html) const;
  void write(const Summary& summary) const;
  // Records the error in summary.json. A write error is ignored, since the folder may be what failed.
  void write_failure(const std::string& message) const;

 private:
  RunFolder(fs::path path, std::unique_ptr<FolderLock> lock)
      : path_(std::move(path)), lock_(std::move(lock)) {}
  static RunFolder lock(const fs::path& path);
  static std::optional<RunFolder> reopen_after_requeue(const Settings& settings, const SlurmJob& job);

  // Returns the path of a file in the folder, after checking that the lock is still held.
  fs::path writable_path(const fs::path& name) const;

  fs::path path_;
  std::unique_ptr<FolderLock> lock_;
  std::optional<EventFile> events_;
};

}  // namespace gputrain
