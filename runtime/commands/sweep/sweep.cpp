// Implements `sweep`: checks every run, and then has each lane of the pool take runs from one queue.
#include <fmt/ranges.h>

#include <atomic>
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

std::string naming_the_run(const Error& error, const SweepPoint& point) {
  return fmt::format("{}\nthis is the run {}; none has started", error.what(),
                     fmt::join(point.changes, ", "));
}

// Returns how many such runs the host's memory holds, each with the settings that it would have alone.
std::size_t runs_that_the_host_holds(const Settings& fitted, const DataDescription& data, const Plan& plan) {
  const RankPlan& rank = plan.ranks.front();
  const RankMemory memory = memory_of_ranks(fitted, data, plan).front();
  const std::size_t needed = rank.gpu ? memory.needed_on_host : memory.needed.total();
  if (needed == 0) return SIZE_MAX;
  // A run's part is rounded down to whole MiB.
  return (rank.gpu ? memory.available_on_host : room_on_cpu(plan, rank, true)) / (needed + (1 << 20));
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
    selected.keep_to_gpus_that_work(
        [this](const TaskDevices& task, bool /*may_fetch*/) { return has_a_lane(task); });
    const fs::path name =
        first_.output_dir.value_or(default_folder(first_, job_ ? std::optional(job_->label) : std::nullopt));
    if (fs::exists(name / "plan.json"))
      throw_folder_error(name, "holds a single run\nname another folder for the sweep");
    const bool is_new = !first_.output_dir && !was_requeued();
    for (RunChecker checker; const SweepPoint& point : points_)
      check(checker, point, is_new ? fs::path() : name / folder_name(point), selected);
    selected.await(stop_.get_token(), [this](const std::string& text) { note(text); });
    pool_ = divide_into_lanes(selected, first_, options_.ranks_per_run);
    share_host_memory();
    for (const Lane& lane : pool_.lanes) first_kinds_.insert(lane.kind());
    selected.release();

    const fs::path folder = is_new ? create_unused_folder(name) : name;
    fs::create_directories(folder);
    const std::unique_ptr<FolderLock> lock = FolderLock::try_lock(folder);
    if (!lock) throw_folder_error(folder, "is in use by another sweep\nwait for it, or name another folder");
    pool_.notes.insert(pool_.notes.begin(),
                       fmt::format("{}, {} at a time, in {}", counted(std::ssize(points_), "run"),
                                   most_at_once_, short_path(folder)));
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
      run.error = left->error.value_or(
          "no GPU of the sweep is left\nrepeat the command with --resume, on others or after a reboot");
      call(options_.on_status, run);
    }
    if (callback_error_) std::rethrow_exception(callback_error_);
    return rank_runs(records_);
  }

 private:
  // A run that has `crashed` has failed in a way that a restart may cure. One that is `refused` has not
  // started.
  enum Outcome { ended, crashed, refused };

  struct Queued {
    std::size_t index = 0;
    bool has_started = false;  // True if it began on a GPU that has failed since.
    std::set<Lane::Kind> refused_by = {};
    std::optional<std::string> error = {};  // It stands if no lane takes the run any more.
  };

  void note(const std::string& text) { call(options_.on_event, fs::path(), Note{text}); }
  bool was_requeued() const { return job_ && job_->restarts > 0; }

  bool has_a_lane(const TaskDevices& task) const {
    return std::ssize(task.selection.gpus) * first_.devices.ranks_per_gpu >= options_.ranks_per_run;
  }

  // The folder is empty if it has yet to be made. `auto` gives up the GPUs on which the run would not fit.
  void check(RunChecker& checker, const SweepPoint& point, const fs::path& folder,
             LocalDevices& selected) try {
    if (stop_.stop_requested()) throw StoppedBeforeStart();
    const auto lanes = [&] { return divide_into_lanes(selected, first_, options_.ranks_per_run).lanes; };
    const TrainOptions options{.overwrite = options_.overwrite, .resume = options_.resume || was_requeued()};
    const RunInputs& inputs =
        checker.load(read_settings(lanes().front().place(point.config)), folder, options);
    const DataDescription& data = inputs.dataset.description;
    selected.keep_to_gpus_that_work([&](TaskDevices task, bool may_fetch) {
      if (!has_a_lane(task)) return false;
      task.selection.gpus.resize(options_.ranks_per_run / inputs.settings.devices.ranks_per_gpu);
      return can_train(inputs.settings, data, {&task, 1}, may_fetch);
    });
    const TaskDevices largest = std::ranges::max(lanes(), {}, &Lane::kind).local.devices;
    const std::string resolved = checker.check({&largest, 1});
    const bool has_begun = options.resume && holds_a_run(folder);
    records_.push_back(has_begun ? record_of_folder(folder) : record_of_config(resolved));

    const Plan plan = make_plan(inputs.settings, {&largest, 1});
    const Fitted fitted = fit_to_memory(inputs.settings, data, plan);
    // A run that has begun may have nothing left to train.
    if (!has_begun) refuse_misfit(inputs.settings, fitted, data, plan);
    if (fitted.fits)
      most_at_once_ = std::min(most_at_once_, runs_that_the_host_holds(fitted.settings, data, plan));
  } catch (const InputError& error) {
    throw InputError(naming_the_run(error, point));
  } catch (const DoesNotFit& error) {
    throw RunError(naming_the_run(error, point));
  }

  // Lanes that have to wait for their turn stay in the pool, since the others may lose their GPUs.
  void share_host_memory() {
    const std::size_t lanes = std::min(pool_.lanes.size(), points_.size());
    most_at_once_ = std::clamp<std::size_t>(most_at_once_, 1, lanes);
    if (most_at_once_ < lanes) pool_.notes.emplace_back("the host's memory holds no more runs at a time");
    for (Lane& lane : pool_.lanes) {
      if (auto& mib = lane.local.devices.host_memory_mib) *mib /= static_cast<int>(most_at_once_);
    }
  }

  // The caller must hold queue_mutex_. Without a lane, any run will do.
  std::deque<Queued>::iterator next_for(const Lane* lane) {
    if (stop_.stop_requested() || (lane != nullptr && lane->is_lost())) return queue_.end();
    return std::ranges::find_if(
        queue_, [&](const Queued& run) { return lane == nullptr || !run.refused_by.contains(lane->kind()); });
  }

  bool has_work(const Lane* lane) {
    const std::lock_guard lock(queue_mutex_);
    return next_for(lane) != queue_.end();
  }

  std::optional<Queued> take_from_queue(const Lane* lane) {
    const std::lock_guard lock(queue_mutex_);
    const auto next = next_for(lane);
    if (next == queue_.end()) return std::nullopt;
    Queued taken = std::move(*next);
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
      const bool has_turn = ++training_ <= most_at_once_;
      if (has_turn) lane.check_gpus(std::nullopt);
      const std::optional<std::string> use = has_turn ? lane.why_busy(first_.devices) : std::nullopt;
      if (use && !std::exchange(is_waiting, true)) note("the runs wait or go elsewhere, since " + *use);
      if (const std::optional<Queued> next = has_turn && !use ? take_from_queue(&lane) : std::nullopt) {
        is_waiting = false;
        train_or_requeue(lane, *next);
      }
      --training_;
      if (has_turn && !use) continue;
      lane.local.release();
      std::this_thread::sleep_for(std::chrono::milliseconds(use ? 1000 : 50));
    }
    lane.local.release();
  }

  // A run that fails together with one of its GPUs goes on in whichever lane is free first. So does one that
  // this lane refuses, if others have other GPUs, as they do once this one has lost some.
  void train_or_requeue(Lane& lane, Queued queued) {
    RunRecord& record = records_[queued.index];
    const std::vector<std::string> earlier_gpus = lane.uuids();
    const Outcome outcome = train_point(lane, queued, record);
    if (record.run.status == "failed") lane.check_gpus(Recheck{first_.train.timeout_s});
    const bool has_lost_gpus = record.run.status == "failed" && lane.uuids() != earlier_gpus;
    const bool may_suit_others = outcome == refused && first_kinds_ != std::set{lane.kind()};
    if (!has_lost_gpus && !may_suit_others) {
      call(options_.on_status, record.run);
      if (outcome != crashed) return;
      lane.has_crashed = true;
      queued.error = record.run.error;
      const std::lock_guard lock(queue_mutex_);
      return crashed_.push_back(queued);
    }
    if (!has_lost_gpus) {
      queued.refused_by.insert(lane.kind());
      queued.error = queued.error.value_or(record.run.error);
    }
    call(options_.on_event, record.run.folder,
         Note{fmt::format("it goes back in the queue, since {}: {}",
                          has_lost_gpus ? "its GPU has failed" : "it cannot train on these GPUs",
                          split(std::exchange(record.run.error, ""), '\n').front())});
    record.run.status = queued.has_started ? "unfinished" : "not_started";
    const std::lock_guard lock(queue_mutex_);
    queue_.push_front(queued);
  }

  Outcome train_point(Lane& lane, Queued& queued, RunRecord& record) {
    const fs::path folder = record.run.folder;
    TrainOptions options{.overwrite = options_.overwrite && !queued.has_started,
                         .resume = options_.resume || queued.has_started,
                         .max_restarts = options_.max_restarts,
                         .stop = stop_.get_token()};
    Outcome outcome = refused;
    options.on_event = [&](const Event& event) {
      if (std::holds_alternative<Started>(event))
        std::tie(outcome, queued.has_started) = std::pair(ended, true);
      call(options_.on_event, folder, event);
    };
    std::optional<std::string> failure;
    try {
      train_on(lane.local, lane.place(points_[queued.index].config).set_text("output.dir", folder.string()),
               options);
    } catch (const std::exception& error) {
      failure = error.what();
      if (dynamic_cast<const TransientError*>(&error) != nullptr) outcome = crashed;
    }
    try {
      if (queued.has_started) record = record_of_folder(folder);
    } catch (const InputError& error) {
      failure = failure.value_or(error.what());
    }
    if (!failure) return ended;
    record.run.status = "failed";
    record.run.error = *failure;
    return outcome;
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
  std::set<Lane::Kind> first_kinds_;     // Of the lanes, before any has lost a GPU.
  std::size_t most_at_once_ = SIZE_MAX;  // The host's memory may limit this.
  std::atomic<std::size_t> training_ = 0;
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
