// Derives each worker's job and environment variables from the plan. These functions are pure.
#pragma once

#include "runtime/comm/messages.hpp"

namespace gputrain {

// Counts the ranks, of all tasks, that run on the same CPU cores as `task`.
int count_ranks_sharing_cores(const TaskDevices& task, const Plan& plan, std::span<const TaskDevices> tasks);

// Returns one spec per rank. `job` holds the fields that are the same for all ranks.
std::vector<WorkerSpec> make_worker_specs(const Plan& plan, std::span<const TaskDevices> tasks,
                                          const Settings& all_settings, WorkerJob job);

}  // namespace gputrain
