// Reads the Slurm job that this process belongs to from its environment variables.
#pragma once

#include <optional>
#include <string>

namespace gputrain {

struct SlurmJob {
  std::string id;     // "cluster/job ID", which stays the same when the job is requeued.
  std::string label;  // The ID as squeue prints it: "123", or "123_4" in a job array.
  int restarts = 0, nodes = 1;
  std::optional<std::string> node;  // Slurm's name for this node; empty in salloc's shell.
  std::optional<int> gpus_on_node;
  bool has_gpus = false;
  // True in an ssh session that pam_slurm_adopt has put into the job. Nothing there says which GPUs the job
  // has.
  bool is_adopted = false;

  // Returns nothing outside a Slurm job.
  static std::optional<SlurmJob> from_environment();
};

// Returns a node's number of tasks from a Slurm list like "2(x2),1", which means 2, 2, 1. Returns nothing if
// the list is malformed or too short.
std::optional<int> tasks_on_node(const std::string& list, int node);

}  // namespace gputrain
