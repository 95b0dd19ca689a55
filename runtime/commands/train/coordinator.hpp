// The work of task 0 in a training run: checks the inputs, plans the ranks, has the workers started, and
// records what they report.
#pragma once

#include "runtime/comm/task_group.hpp"

namespace gputrain {

// Runs the training to its end. `since_start` has been running since `train` was called. It selects its
// own devices unless some are `given`.
Summary run_coordinator(TaskGroup& task_group, const Settings& settings, const TrainOptions& options,
                        const Stopwatch& since_start, const TaskDevices* given);

// Does what `train` does, on devices that the caller has selected and claimed.
Summary train_on(const TaskDevices& devices, const Config& config, const TrainOptions& options);

}  // namespace gputrain
