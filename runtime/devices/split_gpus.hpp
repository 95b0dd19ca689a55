// Deals the GPUs that several tasks have selected out among them, and checks the result against the job.
#pragma once

#include <span>

#include "runtime/devices/task_devices.hpp"

namespace gputrain {

// Task by task, without batches. Throws DeviceError.
std::vector<RankPlan> split_gpus(std::span<const TaskDevices> tasks, int ranks_per_gpu);

// On what Slurm granted and the run leaves idle.
std::vector<std::string> grant_warnings(std::span<const TaskDevices> tasks, std::span<const RankPlan> ranks);

}  // namespace gputrain
