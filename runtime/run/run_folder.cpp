#include "runtime/run/run_folder.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <fstream>

#include "runtime/base/json.hpp"
#include "runtime/base/text.hpp"
#include "runtime/run/folder_rules.hpp"
#include "runtime/run/summary.hpp"

namespace gputrain {
namespace {

constexpr const char* metrics_file = "metrics.jsonl";
constexpr const char* summary_file = "summary.json";

constexpr const char* job_file = ".slurm-job";  // the job that last ran here, and its restart count

[[noreturn]] void refuse_as_unwritable(const fs::path& folder, const fs::filesystem_error& error) {
  refuse_folder(folder, fmt::format("cannot be written: {}\nname another folder with --output",
                                    error.code().message()));
}

bool is_of_earlier_attempt(const fs::path& folder, const SlurmJob& job) {
  const std::string line = read_first_line(folder / job_file).value_or("");
  return line.starts_with(job.id + " ") &&
         parse_number<int>(line.substr(job.id.size() + 1)).value_or(0) < job.restarts;
}

// First those with this very name. Then those whose hash differs by what a resume may change, such as the
// data's path.
std::vector<fs::path> default_folders_of(const SlurmJob& job, const Settings& settings) {
  const fs::path name = default_folder(settings, job.label);
  std::vector<fs::path> folders;
  for (int number = 1; fs::exists(numbered(name, number)); ++number)
    folders.push_back(numbered(name, number));
  std::map<fs::file_time_type, fs::path> by_age;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(name.parent_path(), absent)) {
    if (is_of_earlier_attempt(entry, job) && could_continue(entry, settings))
      by_age[fs::last_write_time(entry.path() / job_file, absent)] = entry;
  }
  for (const auto& folder : by_age) folders.push_back(folder.second);
  return folders;
}

void record_job(const fs::path& folder) {
  if (const auto job = SlurmJob::from_environment())
    return replace_file(folder / job_file, fmt::format("{} {}\n", job->id, job->restarts));
  fs::remove(folder / job_file);
}

// Up to the first line that is later or torn.
std::size_t bytes_through_step(const fs::path& metrics, std::int64_t step) {
  std::ifstream input(metrics);
  std::size_t bytes = 0;
  for (std::string line; std::getline(input, line) && !input.eof(); bytes += line.size() + 1) {
    const Json entry = parse_json(line).value_or(Json());
    if (!entry.contains("step") || entry["step"] > step) break;
  }
  return bytes;
}

}  // namespace

fs::path RunFolder::checkpoint_path(const fs::path& folder, std::int64_t step) {
  return folder / "checkpoints" / fmt::format("step-{}.safetensors", step);
}

RunFolder RunFolder::lock(const fs::path& path) try {
  fs::create_directories(path);
  std::unique_ptr<FolderLock> taken = FolderLock::take(path);
  if (!taken)
    refuse_folder(path, "is in use by another run\nname another folder, or wait for that run to end");
  return {path, std::move(taken)};
} catch (const fs::filesystem_error& error) {
  refuse_as_unwritable(path, error);
}

// Identical runs of one job take its numbered folders in turn.
std::optional<RunFolder> RunFolder::reopen_after_requeue(const Settings& settings, const SlurmJob& job) try {
  for (const fs::path& path :
       settings.output_dir ? std::vector{*settings.output_dir} : default_folders_of(job, settings)) {
    if (!is_of_earlier_attempt(path, job)) continue;
    files_of_run(path);
    RunFolder folder = settings.output_dir ? lock(path) : RunFolder(path, FolderLock::take(path));
    if (!folder.lock_ || !is_of_earlier_attempt(path, job)) continue;
    record_job(path);
    return folder;
  }
  return std::nullopt;
} catch (const fs::filesystem_error& error) {
  refuse_as_unwritable(error.path1(), error);
}

std::optional<RunFolder> RunFolder::reopen(const Settings& settings, const TrainOptions& options) {
  if (const auto job = SlurmJob::from_environment(); job && job->restarts > 0) {
    if (auto folder = reopen_after_requeue(settings, *job)) return folder;
  }
  if (options.resume && !settings.output_dir) refuse_resume_without_folder(settings);
  if (!settings.output_dir) return std::nullopt;
  if (options.resume && !files_of_run(*settings.output_dir).empty()) return lock(*settings.output_dir);
  files_to_replace(*settings.output_dir, settings, options);
  return std::nullopt;
}

RunFolder RunFolder::create(const Settings& settings, const TrainOptions& options) try {
  const std::optional<SlurmJob> job = SlurmJob::from_environment();
  RunFolder folder = lock(
      settings.output_dir
          ? *settings.output_dir
          : create_unused_folder(default_folder(settings, job ? std::optional(job->label) : std::nullopt)));
  // What is left if this is killed midway must still be a run's folder, and not pass for a finished one.
  const std::vector<fs::path> files =
      files_to_replace(folder.path_, settings, {.overwrite = options.overwrite});
  fs::remove(folder.path_ / summary_file);
  for (const fs::path& file : files) {
    if (file.filename() != "plan.json") fs::remove(file);
  }
  return folder;
} catch (const fs::filesystem_error& error) {
  refuse_as_unwritable(settings.output_dir.value_or(default_parent_folder), error);
}

std::map<std::int64_t, fs::path> RunFolder::checkpoints(const fs::path& folder) {
  std::map<std::int64_t, fs::path> files;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder / "checkpoints", absent)) {
    const auto step = parse_number<std::int64_t>(split(entry.path().stem().string(), '-').back());
    if (step && entry.path() == checkpoint_path(folder, *step)) files[*step] = entry.path();
  }
  return files;
}

std::optional<Summary> RunFolder::stored_summary(const fs::path& folder) {
  if (!fs::exists(folder / summary_file)) return std::nullopt;
  return parse_summary(read_file(folder / summary_file, "the summary", 1 << 20));
}

void RunFolder::check_inputs_are_elsewhere(const Settings& settings) const {
  files_to_replace(path_, settings, {.resume = true});
}

fs::path RunFolder::to_write(const fs::path& name) const {
  if (lock_->is_held()) return path_ / name;
  throw RunError(
      fmt::format("this run has lost its folder {}\nit was removed, or another run took it over while this "
                  "one was suspended",
                  path_.string()));
}

void RunFolder::begin(const Settings& settings, const Plan& plan) const try {
  record_job(path_);
  write(plan);
  fs::remove(to_write(summary_file));
  for (const char* name : {"logs", "checkpoints", "tensorboard"}) fs::create_directories(path_ / name);
  replace_file(to_write("config.yaml"), settings.resolved_yaml);
} catch (const fs::filesystem_error& error) {
  refuse_as_unwritable(path_, error);
}

void RunFolder::rewind_to(std::int64_t step) try {
  for (const auto& [later, file] : checkpoints(path_)) {
    if (later > step) fs::rename(file, fs::path(file) += ".damaged");
  }
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(path_)) {
    if (entry.path().extension() == partial_suffix) fs::remove(entry);
  }
  if (const fs::path metrics = to_write(metrics_file); fs::exists(metrics))
    fs::resize_file(metrics, bytes_through_step(metrics, step));
  events_.emplace(path_ / "tensorboard", step + 1);
} catch (const fs::filesystem_error& error) {
  throw RunError(fmt::format("cannot change {}: {}\ncheck its permissions", error.path1().string(),
                             error.code().message()));
}

void RunFolder::write(const Plan& plan) const { replace_file(to_write("plan.json"), to_json(plan) + "\n"); }

void RunFolder::append(const Progress& progress) const {
  const Json line{{"step", progress.step},
                  {"epoch", progress.epoch},
                  {"loss", progress.loss},
                  {"lr", progress.lr},
                  {"samples_per_s", progress.samples_per_s}};
  append_to_file(to_write(metrics_file), json_text(line) + "\n");
  events_->append(progress);
}

void RunFolder::append(const Validation& validation) const {
  const Json line{{"step", validation.step},
                  {"epoch", validation.epoch},
                  {"val_loss", validation.loss},
                  {"val_accuracy", or_null(validation.accuracy)},
                  {"val_balanced_accuracy", or_null(validation.balanced_accuracy)},
                  {"val_samples", validation.samples}};
  append_to_file(to_write(metrics_file), json_text(line) + "\n");
  events_->append(validation);
}

void RunFolder::commit_checkpoint(std::int64_t step, int keep) const {
  sync_to_disk(to_write(metrics_file));
  sync_to_disk(events_->path());
  commit_file(checkpoint_path(path_, step));
  std::error_code costs_only_space;
  for (auto files = checkpoints(path_); std::ssize(files) > keep; files.erase(files.begin()))
    fs::remove(files.begin()->second, costs_only_space);
}

fs::path RunFolder::metrics_path() const { return path_ / metrics_file; }

void RunFolder::write_report(const std::string& html) const { replace_file(to_write("report.html"), html); }

void RunFolder::write(const Summary& summary) const {
  replace_file(to_write(summary_file), to_json(summary) + "\n");
}

void RunFolder::write_failure(const std::string& message) const {
  try {
    replace_file(to_write(summary_file), failure_json(message) + "\n");
  } catch (const RunError&) {
    // the caller is about to report the first error
  }
}

}  // namespace gputrain
