// What the environment says of the Slurm job that this process is in.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace gputrain {

struct SlurmJob {
  std::string id;     // stays the same when it is requeued
  std::string label;  // as squeue prints it: the id, or an array's id and index
  int restarts = 0, nodes = 1;
  std::optional<std::string> node;  // Slurm's name for this one; empty in the shell of salloc
  std::optional<int> gpus_on_node;
  bool has_gpus = false;

  static std::optional<SlurmJob> from_environment();
};

struct SlurmStep {
  int tasks = 1, task = 0, nodes = 1;
  std::string key;

  // Empty for a process that srun did not start along with others, whatever variables it has inherited.
  static std::optional<SlurmStep> from_environment();
};

// Reads a list like "2(x2),1". Empty if it is malformed or has no such node.
std::optional<int> tasks_on_node(const std::string& list, int node);

}  // namespace gputrain
