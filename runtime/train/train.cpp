// The entry points of a run, for whichever task this process is.
#include "runtime/train/follow.hpp"
#include "runtime/train/host_callbacks.hpp"
#include "runtime/train/lead.hpp"
#include "runtime/train/summary.hpp"
#include "runtime/train/together.hpp"

namespace gputrain {
namespace {

// However the leader's work ends, the other tasks end the same way.
template <class Work>
auto with_verdict(Team& team, Work work) try {
  auto result = work();
  team.conclude({Verdict::done, to_json(result)});
  return result;
} catch (const std::exception& error) {
  team.conclude(Verdict::of(error));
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
  Team team(TaskContext::find(options.tasks), settings.output_dir, settings.train.timeout_s, options);
  if (!team.task().leads()) return parse_summary(follow(team, settings, options.stop, true)).value();
  return with_verdict(team, [&] { return lead(team, settings, options, since_start); });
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
  std::optional<Team> team;
  try {
    team.emplace(task, output_dir, patience_s, options);
  } catch (const std::exception&) {
    return;
  }
  task.leads() ? team->conclude(Verdict::of(error)) : report_to_leader(*team, error, patience_s);
}

std::optional<Plan> team_plan(const Config& config, const TrainOptions& options) {
  const Settings settings = read_settings(config);
  Team team(TaskContext::find(options.tasks), settings.output_dir, settings.train.timeout_s, options);
  if (team.task().count == 1) return plan(config);
  if (!team.task().leads()) {
    follow(team, settings, options.stop, false);
    return std::nullopt;
  }
  return with_verdict(team, [&] {
    const LocalDevices local = select_here(settings, team.task());
    return place(settings, gather_devices(team, {local.devices, common_settings(settings)}));
  });
}

}  // namespace gputrain
