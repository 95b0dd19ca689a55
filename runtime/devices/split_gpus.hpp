// Distributes GPUs among tasks that selected the same ones, and checks the result against the Slurm
// allocation.
#pragma once

#include <span>

#include "runtime/devices/task_devices.hpp"

namespace gputrain {

// Returns the ranks in task order, with their batch sizes unset. Throws DeviceError.
std::vector<RankPlan> split_gpus(std::span<const TaskDevices> tasks, int ranks_per_gpu);

// Returns warnings about GPUs and nodes that Slurm allocated and the run leaves idle.
std::vector<std::string> idle_allocation_warnings(std::span<const TaskDevices> tasks,
                                                  std::span<const RankPlan> ranks);

}  // namespace gputrain
