// The entry points of a run, for whichever task this process is.
#include "runtime/commands/train/coordinator.hpp"
#include "runtime/commands/train/host_callbacks.hpp"
#include "runtime/commands/train/multi_task.hpp"
#include "runtime/launch/agent.hpp"
#include "runtime/run/summary.hpp"

namespace gputrain {
namespace {

// However the leader's work ends, the other tasks end the same way.
template <class Work>
auto with_shared_result(TaskGroup& task_group, Work work) try {
  auto result = work();
  task_group.conclude({TaskResult::done, to_json(result)});
  return result;
} catch (const std::exception& error) {
  task_group.conclude(TaskResult::of(error));
  throw;
}

Summary train_as_task(const Config& config, const TrainOptions& options) try {
  const Stopwatch since_start;
  Settings settings = read_settings(config);
  settings.data.host_arrays = options.data;
  if (options.data && settings.data.format != DataSettings::host)
    settings.refuse(
        "data.format",
        "names files, and the host has brought arrays too\nwrite data: {format: host}, or pass no arrays");
  if (options.resume && options.overwrite)
    throw InputError("a run cannot be both resumed and overwritten\nask for one of the two");
  TaskGroup task_group(TaskContext::find(options.tasks), settings.output_dir, settings.train.timeout_s,
                       options);
  if (!task_group.task().leads())
    return parse_summary(follow(task_group, settings, options.stop, true)).value();
  return with_shared_result(task_group, [&] { return lead(task_group, settings, options, since_start); });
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
  Summary summary = train_as_task(config, callbacks.options());
  callbacks.rethrow();
  return summary;
}

void fail_together(const InputError& error, const std::optional<fs::path>& output_dir,
                   const TrainOptions& options) {
  constexpr double patience_s = 5;
  const TaskContext task = TaskContext::find(options.tasks);
  std::optional<TaskGroup> task_group;
  try {
    task_group.emplace(task, output_dir, patience_s, options);
  } catch (const std::exception&) {
    return;
  }
  task.leads() ? task_group->conclude(TaskResult::of(error))
               : report_to_leader(*task_group, error, patience_s);
}

std::optional<Plan> plan_with_tasks(const Config& config, const TrainOptions& options) {
  const Settings settings = read_settings(config);
  TaskGroup task_group(TaskContext::find(options.tasks), settings.output_dir, settings.train.timeout_s,
                       options);
  if (task_group.task().count == 1) return plan(config);
  if (!task_group.task().leads()) {
    follow(task_group, settings, options.stop, false);
    return std::nullopt;
  }
  return with_shared_result(task_group, [&] {
    const LocalDevices local = select_here(settings, task_group.task());
    return place(settings, gather_devices(task_group, {local.devices, common_settings(settings)}));
  });
}

}  // namespace gputrain
