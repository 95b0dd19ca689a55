// Implements `sweep`: checks every run, and then has each lane of the pool take runs from one queue.
#include <fmt/ranges.h>

#include <atomic>
#include <thread>

#include "runtime/base/task_result.hpp"
#include "runtime/base/text.hpp"
#include "runtime/commands/sweep/compare.hpp"
#include "runtime/commands/sweep/pool.hpp"
#include "runtime/commands/sweep/sweep_points.hpp"
#include "runtime/commands/train/train.hpp"
#include "runtime/report/describe.hpp"
#include "runtime/run/folder_rules.hpp"
#include "runtime/run/run_inputs.hpp"

namespace gputrain {
namespace {

std::vector<SweepPoint> list_points(const Config& config, const std::vector<std::string>& sweeps) {
  if (sweeps.empty())
    throw InputError("a sweep needs something to vary\nadd it like --sweep optimizer.lr=0.1,0.01");
  for (const std::string& sweep : sweeps) {
    const std::string key = sweep.substr(0, sweep.find('='));
    if (key == "output" || key.starts_with("devices"))
      throw InputError(
          fmt::format("--sweep cannot vary {}, since the runs share the devices and the folder\nuse --set, "
                      "in a sweep each",
                      printable(key)));
  }
  return expand_sweeps(config, sweeps);
}

class Sweep {
 public:
  Sweep(const Config& config, const SweepOptions& options)
      : options_(options),
        points_(list_points(config, options.sweeps)),
        first_(read_settings(points_.front().config)),
        job_(SlurmJob::from_environment()),
        forward_stop_(options.stop, [this] { stop_.request_stop(); }),
        run_options_{.overwrite = options.overwrite,
                     .resume = options.resume,
                     .max_restarts = options.max_restarts,
                     .stop = stop_.get_token()} {
    if (options.resume && options.overwrite)
      throw InputError("a sweep cannot be both resumed and overwritten\nask for one of the two");
    if (options.resume && !first_.output_dir)
      throw InputError("--resume needs the sweep's folder\nname it with --output");
  }

  Comparison run() {
    pool_ = claim_pool(first_, options_.ranks_per_run);
    const fs::path name =
        first_.output_dir.value_or(default_folder(first_, job_ ? std::optional(job_->label) : std::nullopt));
    if (fs::exists(name / "plan.json"))
      throw_folder_error(name, "holds a single run\nname another folder for the sweep");
    const bool is_new = !first_.output_dir && !was_requeued();
    for (RunChecker checker; const SweepPoint& point : points_)
      check(checker, point, is_new ? fs::path() : name / folder_name(point));

    const fs::path folder = is_new ? create_unused_folder(name) : name;
    fs::create_directories(folder);
    const std::unique_ptr<FolderLock> lock = FolderLock::try_lock(folder);
    if (!lock) throw_folder_error(folder, "is in use by another sweep\nwait for it, or name another folder");
    pool_.notes.insert(pool_.notes.begin(),
                       fmt::format("{}, {} at a time, in {}", counted(std::ssize(points_), "run"),
                                   std::min(pool_.lanes.size(), points_.size()), short_path(folder)));
    for (const std::string& note : pool_.notes) call(options_.on_event, fs::path(), Note{note});
    for (const SweepPoint& point : points_) {
      records_[point.element].run.folder = folder / folder_name(point);
      call(options_.on_status, records_[point.element].run);
    }
    {
      std::vector<std::jthread> threads;
      threads.reserve(pool_.lanes.size());
      for (Lane& lane : pool_.lanes) threads.emplace_back([&] { work_through_queue(lane); });
    }
    if (callback_error_) std::rethrow_exception(callback_error_);
    return rank_runs(records_);
  }

 private:
  bool was_requeued() const { return job_ && job_->restarts > 0; }

  // The folder is empty if it has yet to be made.
  void check(RunChecker& checker, const SweepPoint& point, const fs::path& folder) try {
    if (stop_.stop_requested()) throw StoppedBeforeStart();
    const Lane& lane = pool_.lanes.front();
    const Settings settings = read_settings(lane.place(point.config));
    const TrainOptions options{.overwrite = options_.overwrite, .resume = options_.resume || was_requeued()};
    const std::string resolved = checker.check(settings, {&lane.devices, 1}, folder, options);
    records_.push_back(options.resume && holds_a_run(folder) ? record_of_folder(folder)
                                                             : record_of_config(resolved));
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}\nthis is the run {}; none has started", error.what(),
                                 fmt::join(point.changes, ", ")));
  }

  void work_through_queue(Lane& lane) {
    for (std::size_t index = next_++; index < points_.size() && !stop_.stop_requested(); index = next_++) {
      train_point(lane, points_[index].config, records_[index]);
      call(options_.on_status, records_[index].run);
    }
    lane.claims.clear();
  }

  void train_point(const Lane& lane, const Config& config, RunRecord& record) {
    const fs::path folder = record.run.folder;
    TrainOptions options = run_options_;
    bool has_started = false;
    options.on_event = [&](const Event& event) {
      has_started = has_started || std::holds_alternative<Started>(event);
      call(options_.on_event, folder, event);
    };
    std::optional<std::string> failure;
    try {
      train_on(lane.devices, lane.place(config).set_text("output.dir", folder.string()), options);
    } catch (const std::exception& error) {
      failure = error.what();
    }
    try {
      if (has_started) record = record_of_folder(folder);
    } catch (const InputError& error) {
      failure = failure.value_or(error.what());
    }
    if (!failure) return;
    record.run.status = "failed";
    record.run.error = *failure;
  }

  template <class Callback, class... Arguments>
  void call(const Callback& callback, const Arguments&... arguments) {
    const std::lock_guard lock(mutex_);
    try {
      if (callback && !callback_error_) callback(arguments...);
    } catch (...) {
      callback_error_ = std::current_exception();
      stop_.request_stop();
    }
  }

  const SweepOptions& options_;
  std::vector<SweepPoint> points_;
  Settings first_;
  std::optional<SlurmJob> job_;
  std::stop_source stop_;
  std::stop_callback<std::function<void()>> forward_stop_;
  TrainOptions run_options_;
  Pool pool_;
  std::vector<RunRecord> records_;  // In the order of the points.
  std::atomic<std::size_t> next_ = 0;
  std::mutex mutex_;
  std::exception_ptr callback_error_;
};

}  // namespace

Comparison sweep(const Config& config, const SweepOptions& options) try {
  return Sweep(config, options).run();
} catch (const StoppedBeforeStart&) {
  return {};
} catch (const fs::filesystem_error& error) {
  throw_unwritable(error.path1(), error);
}

}  // namespace gputrain
