// Places a run on this machine: adds what its environment says to the pure functions in select.hpp and
// assign.hpp. Its source also implements the public plan().
#pragma once

#include <gputrain/devices.hpp>

#include "runtime/devices/assign.hpp"
#include "runtime/os/task_context.hpp"

namespace gputrain {

// Returns this machine's inventory. A run on the CPU does not ask the driver.
Inventory query_inventory(const DeviceSettings& settings);

// Selects the task's devices, and adds what the coordinator needs to know about its node and its Slurm
// allocation.
TaskDevices describe_task(const DeviceSettings& settings, const Inventory& inventory,
                          const TaskContext& context);

// Does the same as if no other program used a GPU or the host's memory.
TaskDevices describe_idle_task(const DeviceSettings& settings, Inventory inventory,
                               const TaskContext& context);

// Calls assign_ranks, and checks that the planned GPUs support the configured precision.
Plan make_plan(const Settings& settings, std::span<const TaskDevices> tasks);

// Resolves train.precision to "bf16", "fp16", "fp8", "tf32" or "fp32". Throws DeviceError if a GPU does not
// support the precision.
// A stored model's `usual` precision takes the place of the config's, and becomes fp32 where a GPU lacks it.
std::string choose_precision(const TrainSettings& train, const Plan& plan, const std::string& usual = "auto");

// Returns Slurm's name for this node, or the host name outside Slurm.
std::string node_name();

// Updates each GPU's use and errors by its UUID, without starting CUDA on any. The numbers, and which GPUs
// the mask allows, stay as they were, although CUDA counts anew when it loses a GPU. Throws DeviceError.
void refresh(Inventory& inventory);

// Has a new process open the GPU and use it briefly. Returns why that failed, or nothing.
std::optional<std::string> find_fault(const Gpu& gpu, double timeout_s);

}  // namespace gputrain
