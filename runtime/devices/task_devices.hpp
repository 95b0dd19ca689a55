// Describes the devices and the node of one task. A task is one launcher process of a run, as in Slurm, and
// starts one worker per local rank.
#pragma once

#include <algorithm>
#include <span>

#include "runtime/devices/select.hpp"

namespace gputrain {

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
