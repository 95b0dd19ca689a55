#include "runtime/os/task_context.hpp"

#include <fmt/format.h>

#include "runtime/base/files.hpp"
#include "runtime/base/posix.hpp"
#include "runtime/os/slurm_job.hpp"

namespace gputrain {
namespace {

constexpr int max_tasks = 4096;

std::string join_variables(std::initializer_list<const char*> variables) {
  std::string text;
  for (const char* name : variables) text += text_variable(name) + " ";
  return text;
}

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
bool is_consistent(int tasks, int nodes) {
  const std::optional<int> local_tasks =
      tasks_on_node(text_variable("SLURM_STEP_TASKS_PER_NODE"), number_variable("SLURM_NODEID").value_or(0));
  const std::string ids = text_variable("SLURM_GTIDS");
  return tasks == number_variable("SLURM_NTASKS").value_or(tasks) &&
         nodes <= number_variable("SLURM_JOB_NUM_NODES").value_or(nodes) &&
         (!local_tasks || ids.empty() || std::ssize(split(ids, ',')) == *local_tasks);
}

// Returns a lone task unless srun started this process along with others, whatever variables it has
// inherited.
TaskContext read_srun_variables() {
  const int tasks = number_variable("SLURM_STEP_NUM_TASKS").value_or(1);
  const int index = number_variable("SLURM_PROCID").value_or(0);
  const int nodes = number_variable("SLURM_STEP_NUM_NODES").value_or(1);
  if (tasks < 2 || !is_consistent(tasks, nodes) || descends_from_batch_script()) return {};
  // Under srun --pty only task 0 has the terminal, so a command that is typed into its shell runs in no other
  // task.
  if (!text_variable("SLURM_PTY_PORT").empty() && number_variable("SLURM_TASK_PID") != getpid()) {
    if (index == 0) return {};
    throw InputError(
        "under srun --pty, tasks form one run only if srun starts gputrain itself\nleave out --pty, or the "
        "script around gputrain");
  }
  const std::string key = fmt::format("{}.{}.{}", text_variable("SLURM_JOB_ID"),
                                      text_variable("SLURM_STEP_ID"), text_variable("SLURM_RESTART_COUNT"));
  return {tasks, index, text_variable("SLURMD_NODENAME"), nodes == 1, true, key};
}

// Reads the variables of torchrun, mpirun or srun. srun is tried last, because it may have started either of
// the others, whose children then inherit its variables.
TaskContext read_launcher_variables() {
  if (const auto count = number_variable("WORLD_SIZE");
      count && environment_variable("TORCHELASTIC_RUN_ID")) {
    return {
        *count,
        number_variable("RANK").value_or(-1),
        text_variable("GROUP_RANK"),
        number_variable("LOCAL_WORLD_SIZE") == count,
        true,
        join_variables({"TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_ADDR", "MASTER_PORT"})};
  }
  if (const auto count = number_variable("OMPI_COMM_WORLD_SIZE")) {
    return {*count,
            number_variable("OMPI_COMM_WORLD_RANK").value_or(-1),
            host_name(),
            number_variable("OMPI_COMM_WORLD_LOCAL_SIZE") == count,
            true,
            join_variables(
                {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports"})};
  }
  return read_srun_variables();
}

}  // namespace

TaskContext TaskContext::find(const Tasks& requested) {
  TaskContext task;
  if (requested.nodes) {
    task = {*requested.nodes,    requested.node_rank, std::to_string(requested.node_rank), false, false,
            requested.rendezvous};
  } else if (requested.join_launcher) {
    task = read_launcher_variables();
    // The job ID and host name are added because unrelated torchrun jobs can have identical variables.
    task.key += text_variable("SLURM_JOB_ID") + (task.on_one_node ? host_name() : "");
  }
  if (task.count < 1 || task.count > max_tasks || task.index < 0 || task.index >= task.count) {
    throw InputError(fmt::format(
        "this process would be number {} of {}\na run has 1 to {} nodes or tasks, numbered from 0",
        task.index, task.count, max_tasks));
  }
  if (requested.rendezvous.empty() && !requested.nodes) return task;
  task.rendezvous = Address::parse(requested.rendezvous);
  if (!task.rendezvous) {
    throw InputError(
        fmt::format("the rendezvous '{}' is not HOST:PORT\ngive node 0's name or address and a free port, "
                    "like node0:29400",
                    printable(requested.rendezvous)));
  }
  return task;
}

}  // namespace gputrain
