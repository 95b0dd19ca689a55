// Places a run on this machine: reads the current inventory and claims, and passes them to the pure functions
// in select.hpp and assign.hpp. Its source also implements the public plan().
#pragma once

#include "runtime/base/posix.hpp"
#include "runtime/devices/assign.hpp"
#include "runtime/os/task_context.hpp"

namespace gputrain {

// The devices that this task selected. Its GPUs stay claimed until the object is destroyed.
struct LocalDevices {
  TaskDevices devices;
  std::vector<FileDescriptor> claims;
  int task = 0;  // This task's index in the run.

  // Claims the GPUs that the plan gives to this task, unless select_local_devices has claimed them already.
  void claim_for(const Plan& plan, const DeviceSettings& settings);
};

// Selects this task's devices. The GPUs are claimed at once if the task is alone or chose them with `auto`.
// Other tasks may have to share out their selection, so they call claim_for once the plan is known.
LocalDevices select_local_devices(const Settings& settings, const TaskContext& task);

// Calls assign_ranks, and checks that the planned GPUs support the configured precision.
Plan make_plan(const Settings& settings, std::span<const TaskDevices> tasks);

// Resolves train.precision to "bf16", "fp16", "fp8", "tf32" or "fp32". Throws DeviceError if a GPU does not
// support the precision.
std::string choose_precision(const TrainSettings& train, const Plan& plan);

// Returns Slurm's name for this node, or the host name outside Slurm.
std::string node_name();

}  // namespace gputrain
