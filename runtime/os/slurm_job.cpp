#include "runtime/os/slurm_job.hpp"

#include <fmt/format.h>

#include <fstream>

#include "runtime/base/environment.hpp"
#include "runtime/base/files.hpp"

namespace gputrain {
namespace {

// Returns whether this process runs in a batch script rather than in a step. The variables cannot tell,
// because a script that was submitted from inside a step inherits that step's. The title of the nearest
// slurmstepd ancestor can: it contains ".batch".
bool descends_from_batch_script() {
  for (std::string pid = std::to_string(getppid()); pid != "0" && pid != "1";) {
    const std::string title = read_first_line("/proc/" + pid + "/cmdline").value_or("");
    if (title.starts_with("slurmstepd:")) return title.find(".batch") != std::string::npos;
    const std::vector<std::string> status = process_status(pid);
    pid = status.size() > 1 ? status[1] : "0";
  }
  return false;
}

// Returns whether the step's variables agree with the job's. A container hides this process's ancestors, but
// step variables that were only inherited usually contradict those of the script's own job.
bool is_consistent(const SlurmStep& step) {
  const std::optional<int> local_tasks =
      tasks_on_node(text_variable("SLURM_STEP_TASKS_PER_NODE"), number_variable("SLURM_NODEID").value_or(0));
  const std::string ids = text_variable("SLURM_GTIDS");
  return step.tasks == number_variable("SLURM_NTASKS").value_or(step.tasks) &&
         step.nodes <= number_variable("SLURM_JOB_NUM_NODES").value_or(step.nodes) &&
         (!local_tasks || ids.empty() || std::ssize(split(ids, ',')) == *local_tasks);
}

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

std::optional<SlurmStep> SlurmStep::from_environment() {
  SlurmStep step{number_variable("SLURM_STEP_NUM_TASKS").value_or(1),
                 number_variable("SLURM_PROCID").value_or(0),
                 number_variable("SLURM_STEP_NUM_NODES").value_or(1),
                 fmt::format("{}.{}.{}", text_variable("SLURM_JOB_ID"), text_variable("SLURM_STEP_ID"),
                             text_variable("SLURM_RESTART_COUNT"))};
  if (step.tasks < 2 || !is_consistent(step) || descends_from_batch_script()) return std::nullopt;
  // Under srun --pty only task 0 has the terminal, so a command that is typed into its shell runs in no other
  // task.
  if (!text_variable("SLURM_PTY_PORT").empty() && number_variable("SLURM_TASK_PID") != getpid()) {
    if (step.task == 0) return std::nullopt;
    throw InputError(
        "under srun --pty, tasks form one run only if srun starts gputrain itself\nleave out --pty, or the "
        "script around gputrain");
  }
  return step;
}

}  // namespace gputrain
