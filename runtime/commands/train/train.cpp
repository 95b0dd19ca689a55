// The entry points of a run. Each connects the tasks, and then acts as the coordinator in task 0 and as an
// agent in the others.
#include "runtime/commands/train/train.hpp"

#include <exception>

#include "runtime/launch/agent.hpp"
#include "runtime/run/summary.hpp"

namespace gputrain {
namespace {

// Wraps the callbacks of the program that calls `train`. If one throws, or stop_when returns true, the run
// stops as it does for the stop token: at the end of a step, with a checkpoint.
class HostCallbacks {
 public:
  explicit HostCallbacks(const TrainOptions& original)
      : original_(original), options_(original), on_stop_(original.stop, [this] { stop_.request_stop(); }) {
    options_.stop = stop_.get_token();
    options_.on_event = [this](const Event& event) { call(event); };
  }

  // Returns the options to train with, whose callback and stop token are this object's.
  const TrainOptions& options() const { return options_; }

  // Rethrows the exception that a callback threw, if any. No callback is called after one has thrown.
  void rethrow() const {
    if (thrown_) std::rethrow_exception(thrown_);
  }

 private:
  void call(const Event& event) try {
    if (thrown_) return;
    if (original_.on_event) original_.on_event(event);
    if (original_.stop_when && original_.stop_when(event)) stop_.request_stop();
  } catch (...) {
    thrown_ = std::current_exception();
    if (!thrown_) throw;  // Thread cancellation has no exception_ptr, and must propagate.
    stop_.request_stop();
  }

  const TrainOptions& original_;
  TrainOptions options_;
  std::stop_source stop_;
  std::stop_callback<std::function<void()>> on_stop_;
  std::exception_ptr thrown_;
};

// Runs the coordinator's work, and sends its result or error to the agents so that all tasks end alike.
template <class Work>
auto run_and_broadcast_result(TaskGroup& task_group, Work work) try {
  auto result = work();
  task_group.broadcast_result({TaskResult::done, to_json(result)});
  return result;
} catch (const std::exception& error) {
  task_group.broadcast_result(TaskResult::of(error));
  throw;
}

Summary train_as_task(const Config& config, const TrainOptions& options, LocalDevices* given) try {
  const Stopwatch since_start;
  Settings settings = read_settings(config);
  settings.data.host_arrays = options.data;
  if (options.data && !settings.data.comes_from_host())
    settings.refuse(
        "data.format",
        "names files, and the host has brought arrays too\nwrite data: {format: host}, or pass no arrays");
  if (options.resume && options.overwrite)
    throw InputError("a run cannot be both resumed and overwritten\nask for one of the two");
  TaskGroup task_group(TaskContext::find(options.tasks), settings.output_dir, settings.train.timeout_s,
                       options);
  if (!task_group.task().leads())
    return parse_summary(run_agent(task_group, settings, options.stop, true)).value();
  return run_and_broadcast_result(
      task_group, [&] { return run_coordinator(task_group, settings, options, since_start, given); });
} catch (const StoppedBeforeStart&) {
  return {.status = "stopped"};
} catch (const Error&) {
  throw;
} catch (const std::exception& error) {
  throw RunError(error.what());
}

}  // namespace

Summary train(const Config& config, const TrainOptions& options) {
  HostCallbacks callbacks(options);
  Summary summary = train_as_task(config, callbacks.options(), nullptr);
  callbacks.rethrow();
  return summary;
}

Summary train_on(LocalDevices& devices, const Config& config, const TrainOptions& options) {
  return train_as_task(config, options, &devices);
}

void fail_together(const InputError& error, const std::optional<fs::path>& output_dir,
                   const TrainOptions& options) {
  constexpr double timeout_s = 5;
  const TaskContext task = TaskContext::find(options.tasks);
  std::optional<TaskGroup> task_group;
  try {
    task_group.emplace(task, output_dir, timeout_s, options);
  } catch (const std::exception&) {
    return;
  }
  task.leads() ? task_group->broadcast_result(TaskResult::of(error))
               : report_to_coordinator(*task_group, error, timeout_s);
}

std::optional<Plan> plan_with_tasks(const Config& config, const TrainOptions& options) {
  const Settings settings = read_settings(config);
  TaskGroup task_group(TaskContext::find(options.tasks), settings.output_dir, settings.train.timeout_s,
                       options);
  if (task_group.task().count == 1) return plan(config);
  if (!task_group.task().leads()) {
    run_agent(task_group, settings, options.stop, false);
    return std::nullopt;
  }
  return run_and_broadcast_result(task_group, [&] {
    const LocalDevices local = select_local_devices(settings, task_group.task());
    return make_plan(settings, gather_devices(task_group, {local.devices, common_settings(settings)}));
  });
}

}  // namespace gputrain
