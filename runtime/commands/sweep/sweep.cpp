// Implements `sweep`: checks every run, and then has each lane of the pool take runs from one queue.
#include <fmt/ranges.h>

#include <deque>
#include <set>
#include <thread>

#include "runtime/base/task_result.hpp"
#include "runtime/base/text.hpp"
#include "runtime/commands/run_checks.hpp"
#include "runtime/commands/sweep/compare.hpp"
#include "runtime/commands/sweep/pool.hpp"
#include "runtime/commands/sweep/sweep_points.hpp"
#include "runtime/commands/train/train.hpp"
#include "runtime/report/describe.hpp"
#include "runtime/run/folder_rules.hpp"
#include "runtime/run/memory_plan.hpp"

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
        forward_stop_(options.stop, [this] { stop_.request_stop(); }) {
    if (options.resume && options.overwrite)
      throw InputError("a sweep cannot be both resumed and overwritten\nask for one of the two");
    if (options.resume && !first_.output_dir)
      throw InputError("--resume needs the sweep's folder\nname it with --output");
  }

  Comparison run() {
    first_.devices.is_pool = options_.ranks_per_run <= first_.devices.ranks_per_gpu;
    LocalDevices selected(first_.devices, {});
    keep_enough_gpus(selected);
    pool_ = divide(selected);
    const fs::path name =
        first_.output_dir.value_or(default_folder(first_, job_ ? std::optional(job_->label) : std::nullopt));
    if (fs::exists(name / "plan.json"))
      throw_folder_error(name, "holds a single run\nname another folder for the sweep");
    const bool is_new = !first_.output_dir && !was_requeued();
    for (RunChecker checker; const SweepPoint& point : points_)
      check(checker, point, is_new ? fs::path() : name / folder_name(point), selected);
    pool_ = {};  // Its claims would make the GPUs look busy.
    while (selected.is_waiting()) {
      selected.await(stop_.get_token(), [this](const std::string& text) { note(text); });
      keep_enough_gpus(selected);
    }
    pool_ = divide(selected);
    selected.release();

    const fs::path folder = is_new ? create_unused_folder(name) : name;
    fs::create_directories(folder);
    const std::unique_ptr<FolderLock> lock = FolderLock::try_lock(folder);
    if (!lock) throw_folder_error(folder, "is in use by another sweep\nwait for it, or name another folder");
    pool_.notes.insert(pool_.notes.begin(),
                       fmt::format("{}, {} at a time, in {}", counted(std::ssize(points_), "run"),
                                   std::min(pool_.lanes.size(), points_.size()), short_path(folder)));
    for (const std::string& text : pool_.notes) note(text);
    for (const SweepPoint& point : points_) {
      records_[point.element].run.folder = folder / folder_name(point);
      call(options_.on_status, records_[point.element].run);
      queue_.push_back({queue_.size()});
    }
    train_queue(find_lanes([](const Lane& /*lane*/) { return true; }));
    retry_crashed_runs();
    while (const std::optional<Queued> left = take_from_queue(nullptr)) {
      ComparedRun& run = records_[left->index].run;
      run.status = "failed";
      run.error = left->misfit.value_or(
          "no GPU of the sweep is left\nrepeat the command with --resume, on others or after a reboot");
      call(options_.on_status, run);
    }
    if (callback_error_) std::rethrow_exception(callback_error_);
    return rank_runs(records_);
  }

 private:
  struct Queued {
    std::size_t index = 0;
    bool has_started = false;  // True if it began on a GPU that has failed since.
    std::set<const Lane*> too_small = {};
    std::optional<std::string> misfit = {};  // The error of the last of those lanes.
  };

  void note(const std::string& text) { call(options_.on_event, fs::path(), Note{text}); }
  bool was_requeued() const { return job_ && job_->restarts > 0; }

  Pool divide(const LocalDevices& selected) const {
    return divide_into_lanes(selected, first_, options_.ranks_per_run, static_cast<int>(points_.size()));
  }

  void keep_enough_gpus(LocalDevices& selected) const {
    selected.keep_to_counts_that_work([this](const TaskDevices& task) {
      return std::ssize(task.selection.gpus) * first_.devices.ranks_per_gpu >= options_.ranks_per_run;
    });
  }

  // The folder is empty if it has yet to be made. `auto` gives up the GPUs on which the run would not fit.
  void check(RunChecker& checker, const SweepPoint& point, const fs::path& folder,
             LocalDevices& selected) try {
    if (stop_.stop_requested()) throw StoppedBeforeStart();
    const Lane& lane = pool_.lanes.front();
    const Settings settings = read_settings(lane.place(point.config));
    const TrainOptions options{.overwrite = options_.overwrite, .resume = options_.resume || was_requeued()};
    const std::string resolved = checker.check(settings, {&lane.local.devices, 1}, folder, options);
    const Settings& fitted = checker.inputs().settings;
    const DataDescription& data = checker.inputs().dataset.description;
    selected.keep_to_gpus_that_fit([&](const Gpu& gpu, bool may_fetch) {
      return fits_in_memory_of(gpu, may_fetch, fitted, data, make_plan(fitted, {&lane.local.devices, 1}));
    });
    // A run that has begun may have nothing left to train.
    if (options.resume && holds_a_run(folder)) return records_.push_back(record_of_folder(folder));
    const Lane roomiest = std::ranges::max(divide(selected).lanes, {}, &Lane::smallest_memory_mib);
    const Plan plan = make_plan(fitted, {&roomiest.local.devices, 1});
    refuse_misfit(fitted, fit_to_memory(fitted, data, plan), data, plan);
    records_.push_back(record_of_config(resolved));
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}\nthis is the run {}; none has started", error.what(),
                                 fmt::join(point.changes, ", ")));
  } catch (const DoesNotFit& error) {
    throw RunError(fmt::format("{}\nthis is the run {}, with {} at a time; none has started", error.what(),
                               fmt::join(point.changes, ", "),
                               counted(std::min(std::ssize(pool_.lanes), std::ssize(points_)), "run")));
  }

  // The caller must hold queue_mutex_. Without a lane, any run will do.
  std::deque<Queued>::iterator next_for(const Lane* lane) {
    if (stop_.stop_requested() || (lane != nullptr && lane->is_lost())) return queue_.end();
    return std::ranges::find_if(queue_, [&](const Queued& run) { return !run.too_small.contains(lane); });
  }

  bool has_work(const Lane* lane) {
    const std::lock_guard lock(queue_mutex_);
    return next_for(lane) != queue_.end();
  }

  std::optional<Queued> take_from_queue(const Lane* lane) {
    const std::lock_guard lock(queue_mutex_);
    const auto next = next_for(lane);
    if (next == queue_.end()) return std::nullopt;
    const Queued taken = *next;
    queue_.erase(next);
    return taken;
  }

  std::vector<Lane*> find_lanes(bool (*is_wanted)(const Lane&)) {
    std::vector<Lane*> lanes;
    for (Lane& lane : pool_.lanes) {
      if (is_wanted(lane)) lanes.push_back(&lane);
    }
    return lanes;
  }

  // A run may come back to the queue after the other lanes have ended.
  void train_queue(const std::vector<Lane*>& lanes) {
    while (std::ranges::any_of(lanes, [this](const Lane* lane) { return has_work(lane); })) {
      std::vector<std::jthread> threads;
      threads.reserve(lanes.size());
      for (Lane* lane : lanes) threads.emplace_back([this, lane] { work_through_queue(*lane); });
    }
  }

  // A GPU may crash every run and still pass its trial, so those runs get one more try on other GPUs.
  void retry_crashed_runs() {
    const std::vector<Lane*> sound = find_lanes(
        [](const Lane& lane) { return lane.fewest_gpus > 0 && !lane.is_lost() && !lane.has_crashed; });
    if (crashed_.empty() || sound.empty() || stop_.stop_requested()) return;
    note(fmt::format("trying {} again, on GPUs on which none has crashed",
                     counted(std::ssize(crashed_), "run")));
    std::ranges::move(std::exchange(crashed_, {}), std::back_inserter(queue_));
    train_queue(sound);
  }

  void work_through_queue(Lane& lane) {
    for (bool is_waiting = false; has_work(&lane);) {
      lane.check_gpus(std::nullopt);
      if (const std::optional<std::string> use = lane.why_busy(first_.devices)) {
        if (!std::exchange(is_waiting, true)) note("the runs wait or go elsewhere, since " + *use);
        lane.local.release();
        std::this_thread::sleep_for(std::chrono::seconds(1));
      } else if (const std::optional<Queued> next = take_from_queue(&lane)) {
        is_waiting = false;
        train_or_requeue(lane, *next);
      }
    }
    lane.local.release();
  }

  // A run that fails together with one of its GPUs goes on in whichever lane is free first. So does one
  // that does not fit in this lane, which may have smaller GPUs than the others, or have lost some.
  void train_or_requeue(Lane& lane, Queued queued) {
    RunRecord& record = records_[queued.index];
    const std::vector<std::string> earlier_gpus = lane.uuids();
    const bool has_crashed = train_point(lane, queued, record);
    if (record.run.status == "failed") lane.check_gpus(Recheck{first_.train.timeout_s});
    const bool is_too_small = queued.too_small.contains(&lane);
    if (!is_too_small && (record.run.status != "failed" || lane.uuids() == earlier_gpus)) {
      call(options_.on_status, record.run);
      lane.has_crashed = lane.has_crashed || has_crashed;
      const std::lock_guard lock(queue_mutex_);
      if (has_crashed) crashed_.push_back(queued);
      return;
    }
    call(options_.on_event, record.run.folder,
         Note{fmt::format("it goes back in the queue, since {}: {}",
                          is_too_small ? "it does not fit here" : "its GPU has failed",
                          split(std::exchange(record.run.error, ""), '\n').front())});
    record.run.status = queued.has_started ? "unfinished" : "not_started";
    const std::lock_guard lock(queue_mutex_);
    queue_.push_front(queued);
  }

  // Returns whether the run has failed in a way that a restart may cure.
  bool train_point(Lane& lane, Queued& queued, RunRecord& record) {
    const fs::path folder = record.run.folder;
    TrainOptions options{.overwrite = options_.overwrite && !queued.has_started,
                         .resume = options_.resume || queued.has_started,
                         .max_restarts = options_.max_restarts,
                         .stop = stop_.get_token()};
    options.on_event = [&](const Event& event) {
      queued.has_started = queued.has_started || std::holds_alternative<Started>(event);
      call(options_.on_event, folder, event);
    };
    std::optional<std::string> failure;
    bool has_crashed = false;
    try {
      train_on(lane.local, lane.place(points_[queued.index].config).set_text("output.dir", folder.string()),
               options);
    } catch (const std::exception& error) {
      failure = error.what();
      has_crashed = dynamic_cast<const TransientError*>(&error) != nullptr;
      if (dynamic_cast<const DoesNotFit*>(&error) != nullptr) {
        queued.too_small.insert(&lane);
        queued.misfit = failure;
      }
    }
    try {
      if (queued.has_started) record = record_of_folder(folder);
    } catch (const InputError& error) {
      failure = failure.value_or(error.what());
    }
    if (!failure) return false;
    record.run.status = "failed";
    record.run.error = *failure;
    return has_crashed;
  }

  template <class Callback, class... Arguments>
  void call(const Callback& callback, const Arguments&... arguments) {
    const std::lock_guard lock(callback_mutex_);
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
  Pool pool_;
  std::vector<RunRecord> records_;  // In the order of the points.
  std::deque<Queued> queue_, crashed_;
  std::mutex queue_mutex_, callback_mutex_;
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
