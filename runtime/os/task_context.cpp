#include "runtime/os/task_context.hpp"

#include <fmt/format.h>

#include "runtime/base/environment.hpp"
#include "runtime/os/slurm_job.hpp"

namespace gputrain {
namespace {

constexpr int max_tasks = 4096;

std::string join_variables(std::initializer_list<const char*> variables) {
  std::string text;
  for (const char* name : variables) text += text_variable(name) + " ";
  return text;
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
  if (const auto step = SlurmStep::from_environment())
    return {step->tasks, step->task, text_variable("SLURMD_NODENAME"), step->nodes == 1, true, step->key};
  return {};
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
