// The first stage of placement: a pure function that decides which GPUs a task uses, and in which order. A
// task is one launcher process of a run, as in Slurm, and starts one worker per local rank.
#pragma once

#include <gputrain/devices.hpp>
#include <gputrain/errors.hpp>

#include <algorithm>
#include <span>

#include "runtime/config/settings.hpp"
#include "runtime/devices/usability.hpp"

namespace gputrain {

// What Slurm allocated to this process. The defaults describe a process outside Slurm.
struct SlurmAllocation {
  bool in_slurm_job = false;
  bool slurm_granted_gpus = false;

  std::optional<int> slurm_gpu_count;  // GPUs allocated on this node.
  bool is_outside_allocation = false;  // True in the shell that salloc opens on a login node.
};

// The result of selection. If `gpus` is empty, the task trains on the CPU.
struct Selection {
  std::vector<Gpu> gpus;
  std::vector<UnusedGpu> unused;
  std::vector<std::string> warnings;
  bool is_automatic = false;  // True if `auto` chose the GPUs.
  int fewest = 0;             // The MIN of auto:MIN-MAX, or 0 if the GPUs are not to be chosen again.
};

// This error means that the selection would succeed if other programs left the GPUs.
struct GpusBusy : DeviceError {
  GpusBusy(const std::string& message, std::vector<std::string> wanted)
      : DeviceError(message), wanted(std::move(wanted)) {}

  std::vector<std::string> wanted;  // The UUIDs of all GPUs that it could take.
};

// Throws InputError for selectors that are malformed, repeated or ambiguous, and DeviceError for GPUs that
// cannot be had.
Selection select_gpus(const DeviceSettings& settings, const Inventory& inventory,
                      const SlurmAllocation& allocation, const Requirements& requirements);

// The devices and the node of one task.
struct TaskDevices {
  std::string host;  // The node's name in messages and plans.
  Selection selection;
  int cpu_ranks = 1;  // The number of ranks if no GPU is selected.

  std::string node;        // An id shared by tasks that need no network between them.
  std::string uuid_scope;  // A GPU's UUID is unique only among tasks of the same scope.
  std::string cpu_set_id;  // An id shared by tasks that run on the same CPU cores.
  int core_count = 1;
  std::optional<std::int64_t> host_memory_mib;

  std::vector<std::string> accessible_uuids;  // The GPUs that no cgroup hides from the task.
  bool needs_peer_access = true;              // False with NCCL_P2P_DISABLE=1.
  std::optional<int> granted_gpus;            // The GPUs that Slurm allocated on the task's node.
  int granted_nodes = 1;                      // The nodes that Slurm allocated to the job.
  bool may_idle = false;                      // True after a failure, which may leave an agent without a GPU.
};

inline bool are_on_one_node(std::span<const TaskDevices> tasks) {
  return std::ranges::count(tasks, tasks.front().node, &TaskDevices::node) == std::ssize(tasks);
}

}  // namespace gputrain
