#include "runtime/os/slurm_job.hpp"

#include <fstream>

#include "runtime/base/files.hpp"
#include "runtime/base/posix.hpp"

namespace gputrain {
namespace {

bool is_in_extern_step() {
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (line.find("/step_extern") != std::string::npos) return true;
  }
  return false;
}

}  // namespace

std::optional<int> tasks_on_node(const std::string& list, int node) {
  for (const std::string& entry : split(list, ',')) {
    const std::size_t repeat_at = entry.find("(x");
    const std::optional<int> nodes =
        repeat_at == std::string::npos
            ? 1
            : parse_number<int>(entry.substr(repeat_at + 2, entry.size() - repeat_at - 3));
    if (nodes.value_or(0) < 1) break;
    if (node < *nodes) return parse_number<int>(entry.substr(0, repeat_at));
    node -= *nodes;
  }
  return std::nullopt;
}

std::optional<SlurmJob> SlurmJob::from_environment() {
  const auto is_set = [](const char* name) { return !text_variable(name).empty(); };
  if (!is_set("SLURM_JOB_ID")) return std::nullopt;
  const std::string id = text_variable("SLURM_JOB_ID");
  return SlurmJob{.id = text_variable("SLURM_CLUSTER_NAME") + "/" + id,
                  .label = is_set("SLURM_ARRAY_TASK_ID") ? text_variable("SLURM_ARRAY_JOB_ID") + "_" +
                                                               text_variable("SLURM_ARRAY_TASK_ID")
                                                         : id,
                  .restarts = number_variable("SLURM_RESTART_COUNT").value_or(0),
                  .nodes = number_variable("SLURM_JOB_NUM_NODES").value_or(1),
                  .node = environment_variable("SLURMD_NODENAME"),
                  .gpus_on_node = number_variable("SLURM_GPUS_ON_NODE"),
                  .has_gpus = is_set("SLURM_JOB_GPUS") || is_set("SLURM_STEP_GPUS") ||
                              is_set("SLURM_GPUS_ON_NODE") || is_set("SLURM_SHARDS_ON_NODE"),
                  .is_adopted = !is_set("SLURMD_NODENAME") && is_in_extern_step()};
}

}  // namespace gputrain
