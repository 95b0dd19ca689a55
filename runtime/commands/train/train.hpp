// The operations that all tasks of a run take part in, beside the public `train`.
#pragma once

#include <gputrain/errors.hpp>

#include "runtime/comm/task_group.hpp"

namespace gputrain {

// Does the work of task 0, and runs the training to its end. `since_start` has been running since `train` was
// called. It selects its own devices unless some are `given`.
Summary run_coordinator(TaskGroup& task_group, const Settings& settings, const TrainOptions& options,
                        const Stopwatch& since_start, LocalDevices* given);

// Does what `train` does, on devices that the caller has selected and claimed. A restart may change them.
Summary train_on(LocalDevices& devices, const Config& config, const TrainOptions& options);

// Connects the tasks as for training, and plans the run. Only task 0 gets the plan.
std::optional<Plan> plan_with_tasks(const Config& config, const TrainOptions& options);

// Tells the other tasks that this task's config is invalid, so that they do not wait for it until their
// timeout. It tries to connect for a few seconds only. If the coordinator reports the error, an agent throws
// it as Relayed.
void fail_together(const InputError& error, const std::optional<std::filesystem::path>& output_dir,
                   const TrainOptions& options);

}  // namespace gputrain
