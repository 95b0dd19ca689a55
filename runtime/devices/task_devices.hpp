// What one of a run's tasks brings to it.
#pragma once

#include "runtime/devices/select.hpp"

namespace gputrain {

struct TaskDevices {
  std::string host;  // for people
  Selection selection;
  int cpu_ranks = 1;  // if it selected no GPU

  std::string node;     // the same for tasks that need no network between them
  std::string machine;  // where this differs, equal UUIDs count as different GPUs
  std::string cores;    // the same for tasks that run on the same CPU cores
  int core_count = 1;

  std::vector<std::string> reachable_uuids;  // what no cgroup hides from it
  bool needs_peer_access = true;
  std::optional<int> granted_gpus;  // by Slurm, on its node
  int granted_nodes = 1;
};

}  // namespace gputrain
