// The entry points of a run. Each connects the tasks, and then acts as the coordinator in task 0 and as an
// agent in the others.
#include "runtime/commands/train/coordinator.hpp"
#include "runtime/commands/train/host_callbacks.hpp"
#include "runtime/commands/train/multi_task.hpp"
#include "runtime/launch/agent.hpp"
#include "runtime/run/summary.hpp"

namespace gputrain {
namespace {

// Runs the coordinator's work and sends its result or error to the agents, so that every task ends the same
// way.
template <class Work>
auto run_and_broadcast_result(TaskGroup& task_group, Work work) try {
  auto result = work();
  task_group.broadcast_result({TaskResult::done, to_json(result)});
  return result;
} catch (const std::exception& error) {
  task_group.broadcast_result(TaskResult::of(error));
  throw;
}

Summary train_as_task(const Config& config, const TrainOptions& options, const TaskDevices* given) try {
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

Summary train_on(const TaskDevices& devices, const Config& config, const TrainOptions& options) {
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
