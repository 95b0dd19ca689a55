// Placement on this machine: the pure functions, fed with the inventory and the claims of the moment.
#pragma once

#include "runtime/base/posix.hpp"
#include "runtime/devices/assign.hpp"
#include "runtime/os/task_context.hpp"

namespace gputrain {

// Its GPUs stay claimed for as long as it lives.
struct LocalDevices {
  TaskDevices devices;
  std::vector<FileDescriptor> claims;
  int task = 0;

  // A task that may have to split its selection with others claims only its own part, once it knows that.
  void claim_for(const Plan& plan, const DeviceSettings& settings);
};

LocalDevices select_here(const Settings& settings, const TaskContext& task);

// assign_ranks, and a check of the precision.
Plan place(const Settings& settings, std::span<const TaskDevices> tasks);

// "bf16", "fp16", "tf32" or "fp32". Throws DeviceError if a GPU cannot compute in it.
std::string choose_precision(const TrainSettings& train, const Plan& plan);

// Slurm's name for this machine, or else its own.
std::string node_name();

}  // namespace gputrain
