// The leader's side of a run: check everything, have the workers started, and record what they report.
#pragma once

#include "runtime/comm/task_group.hpp"

namespace gputrain {

Summary lead(TaskGroup& task_group, const Settings& settings, const TrainOptions& options,
             const Stopwatch& since_start);

}  // namespace gputrain
