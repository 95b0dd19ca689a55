#include "runtime/run/run_folder.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <fstream>

#include "runtime/base/json.hpp"
#include "runtime/base/text.hpp"
#include "runtime/metrics/figures.hpp"
#include "runtime/run/folder_rules.hpp"
#include "runtime/run/metrics_file.hpp"
#include "runtime/run/move_requests.hpp"
#include "runtime/run/summary.hpp"

namespace gputrain {
namespace {

constexpr const char* summary_file = "summary.json";
constexpr const char* file_list_file = "files.txt";

// This file holds the id and the restart count of the Slurm job that last ran in the folder.
constexpr const char* slurm_job_file = ".slurm-job";

bool was_used_before_requeue(const fs::path& folder, const SlurmJob& job) {
  const std::string line = read_first_line(folder / slurm_job_file).value_or("");
  return line.starts_with(job.id + " ") &&
         parse_number<int>(line.substr(job.id.size() + 1)).value_or(0) < job.restarts;
}

// Lists the default folders that a requeued job may have used. Those with the exact default name come first.
// Then come those whose hash differs only by settings that a resume may change, such as the data's path.
std::vector<fs::path> list_requeue_candidates(const SlurmJob& job, const Settings& settings) {
  const fs::path name = default_folder(settings, job.label);
  std::vector<fs::path> folders;
  for (int number = 1; fs::exists(numbered_folder(name, number)); ++number)
    folders.push_back(numbered_folder(name, number));
  std::map<fs::file_time_type, fs::path> by_age;
  std::error_code ignored_error;
  for (const fs::directory_entry& entry : fs::directory_iterator(name.parent_path(), ignored_error)) {
    if (was_used_before_requeue(entry, job) && holds_same_experiment(entry, settings))
      by_age[fs::last_write_time(entry.path() / slurm_job_file, ignored_error)] = entry;
  }
  for (const auto& folder : by_age) folders.push_back(folder.second);
  return folders;
}

void record_slurm_job(const fs::path& folder) {
  if (const auto job = SlurmJob::from_environment())
    return replace_file(folder / slurm_job_file, fmt::format("{} {}\n", job->id, job->restarts));
  fs::remove(folder / slurm_job_file);
}

// Returns the length of the file up to the first line that is incomplete or belongs to a later step.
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
  std::unique_ptr<FolderLock> taken = FolderLock::try_lock(path);
  if (!taken)
    throw_folder_error(path, "is in use by another run\nname another folder, or wait for that run to end");
  // These requests were meant for an earlier run, or for this one before it stopped.
  for (const fs::path& request : list_move_requests(path)) fs::remove(request);
  return {path, std::move(taken)};
} catch (const fs::filesystem_error& error) {
  throw_unwritable(path, error);
}

// If one job holds several identical runs, each takes the first of the job's folders that is not locked.
std::optional<RunFolder> RunFolder::reopen_after_requeue(const Settings& settings, const SlurmJob& job) try {
  for (const fs::path& path :
       settings.output_dir ? std::vector{*settings.output_dir} : list_requeue_candidates(job, settings)) {
    if (!was_used_before_requeue(path, job)) continue;
    list_run_files(path, true);
    RunFolder folder = settings.output_dir ? lock(path) : RunFolder(path, FolderLock::try_lock(path));
    if (!folder.lock_ || !was_used_before_requeue(path, job)) continue;
    record_slurm_job(path);
    return folder;
  }
  return std::nullopt;
} catch (const fs::filesystem_error& error) {
  throw_unwritable(error.path1(), error);
}

std::optional<RunFolder> RunFolder::reopen(const Settings& settings, const TrainOptions& options) {
  if (const auto job = SlurmJob::from_environment(); job && job->restarts > 0) {
    if (auto folder = reopen_after_requeue(settings, *job)) return folder;
  }
  if (options.resume && !settings.output_dir) throw_resume_needs_folder(settings);
  if (!settings.output_dir) return std::nullopt;
  if (options.resume && !list_run_files(*settings.output_dir, true).empty())
    return lock(*settings.output_dir);
  list_replaceable_files(*settings.output_dir, settings, options);
  return std::nullopt;
}

RunFolder RunFolder::create(const Settings& settings, const TrainOptions& options) try {
  const std::optional<SlurmJob> job = SlurmJob::from_environment();
  RunFolder folder = lock(
      settings.output_dir
          ? *settings.output_dir
          : create_unused_folder(default_folder(settings, job ? std::optional(job->label) : std::nullopt)));
  // The summary is removed first and the plan is kept. If the process is killed midway, the folder is then
  // still recognised as a run's, but not as a finished one.
  const std::vector<fs::path> files =
      list_replaceable_files(folder.path_, settings, {.overwrite = options.overwrite});
  fs::remove(folder.path_ / summary_file);
  for (const fs::path& file : files) {
    if (file.filename() != "plan.json") fs::remove(file);
  }
  return folder;
} catch (const fs::filesystem_error& error) {
  throw_unwritable(settings.output_dir.value_or(default_parent_folder), error);
}

std::map<std::int64_t, fs::path> RunFolder::checkpoints(const fs::path& folder) {
  std::map<std::int64_t, fs::path> files;
  std::error_code ignored_error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder / "checkpoints", ignored_error)) {
    const auto step = parse_number<std::int64_t>(split(entry.path().stem().string(), '-').back());
    if (step && entry.path() == checkpoint_path(folder, *step)) files[*step] = entry.path();
  }
  return files;
}

std::string RunFolder::stored_summary_text(const fs::path& folder) {
  return fs::exists(folder / summary_file) ? read_file(folder / summary_file, "the summary", 1 << 20) : "";
}

std::optional<Summary> RunFolder::stored_summary(const fs::path& folder) {
  return parse_summary(stored_summary_text(folder));
}

bool RunFolder::chose_its_passes(const fs::path& folder) {
  std::ifstream plan(folder / "plan.json");
  return Json::parse(plan, nullptr, false).contains("accumulate");
}

std::string RunFolder::stored_file_list(const fs::path& folder) {
  std::error_code ignored_error;
  return fs::exists(folder / file_list_file, ignored_error)
             ? read_file(folder / file_list_file, "the list of pictures", 1 << 30)
             : "";
}

void RunFolder::check_inputs_are_elsewhere(const Settings& settings) const {
  list_replaceable_files(path_, settings, {.resume = true});
}

fs::path RunFolder::writable_path(const fs::path& name) const {
  if (lock_->is_held()) return path_ / name;
  throw RunError(
      fmt::format("this run has lost its folder {}\nit was removed, or another run took it over while this "
                  "one was suspended",
                  path_.string()));
}

void RunFolder::begin(const Settings& settings, const Plan& plan, const std::string& file_list) const try {
  record_slurm_job(path_);
  write(plan);
  fs::remove(writable_path(summary_file));
  for (const char* name : {"logs", "checkpoints", "tensorboard"}) fs::create_directories(path_ / name);
  replace_file(writable_path("config.yaml"), settings.resolved_yaml);
  if (!file_list.empty()) replace_file(writable_path(file_list_file), file_list);
} catch (const fs::filesystem_error& error) {
  throw_unwritable(path_, error);
}

void RunFolder::rewind_to(std::int64_t step) try {
  for (const auto& [later, file] : checkpoints(path_)) {
    if (later > step) fs::rename(file, fs::path(file) += ".damaged");
  }
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(path_)) {
    if (entry.path().extension() == partial_suffix && is_run_file(entry.path().lexically_relative(path_)))
      fs::remove(entry);
  }
  if (const fs::path metrics = writable_path(metrics_file); fs::exists(metrics))
    fs::resize_file(metrics, bytes_through_step(metrics, step));
  events_.emplace(path_ / "tensorboard", step + 1);
} catch (const fs::filesystem_error& error) {
  throw RunError(fmt::format("cannot change {}: {}\ncheck its permissions", error.path1().string(),
                             error.code().message()));
}

void RunFolder::write(const Plan& plan) const {
  replace_file(writable_path("plan.json"), to_json(plan) + "\n");
}

void RunFolder::append(const Progress& progress) const {
  Figures figures{{"loss", progress.loss}, {"lr", progress.lr}, {"samples_per_s", progress.samples_per_s}};
  if (progress.tokens_per_s) figures["tokens_per_s"] = *progress.tokens_per_s;
  Json line{{"step", progress.step}, {"epoch", progress.epoch}};
  line.update(figures);
  append_to_file(writable_path(metrics_file), json_text(line) + "\n");
  events_->append(progress.step, "train/", figures);
}

void RunFolder::append(const Validation& validation) const {
  append_to_file(writable_path(metrics_file), json_text(validation_line(validation)) + "\n");
  Figures figures = all_figures(validation);
  figures["loss"] = validation.loss;
  events_->append(validation.step, "val/", figures);
}

void RunFolder::commit_checkpoint(std::int64_t step, int keep) const {
  sync_to_disk(writable_path(metrics_file));
  sync_to_disk(events_->path());
  commit_file(checkpoint_path(path_, step));
  std::error_code ignored_error;
  for (auto files = checkpoints(path_); std::ssize(files) > keep; files.erase(files.begin()))
    fs::remove(files.begin()->second, ignored_error);
}

void RunFolder::write_report(const std::string& html) const {
  replace_file(writable_path("report.html"), html);
}

void RunFolder::write(const Summary& summary) const {
  replace_file(writable_path(summary_file), to_json(summary) + "\n");
}

void RunFolder::write_failure(const std::string& message) const {
  try {
    replace_file(writable_path(summary_file), failure_json(message) + "\n");
  } catch (const RunError&) {
    // The caller reports the original error.
  }
}

}  // namespace gputrain
