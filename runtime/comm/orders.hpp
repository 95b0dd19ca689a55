// What each rank's worker is started with: a pure function of the plan.
#pragma once

#include "runtime/comm/messages.hpp"

namespace gputrain {

// The ranks, of any task, that run on the same CPU cores as this one.
int ranks_on_cores_of(const TaskDevices& task, const Plan& plan, std::span<const TaskDevices> tasks);

// `job` is what all ranks have in common.
std::vector<WorkerOrder> orders_for(const Plan& plan, std::span<const TaskDevices> tasks,
                                    const DeviceSettings& settings, Job job);

}  // namespace gputrain
