#include "runtime/os/task_context.hpp"

#include <fmt/format.h>

#include "runtime/base/environment.hpp"
#include "runtime/os/slurm_job.hpp"

namespace gputrain {
namespace {

constexpr int max_tasks = 4096;

std::string joined(std::initializer_list<const char*> variables) {
  std::string text;
  for (const char* name : variables) text += text_variable(name) + " ";
  return text;
}

// Innermost first: srun may have started mpirun's daemons or torchrun, whose children inherit its variables.
TaskContext from_launcher() {
  if (const auto count = number_variable("WORLD_SIZE");
      count && environment_variable("TORCHELASTIC_RUN_ID")) {
    return {*count,
            number_variable("RANK").value_or(-1),
            text_variable("GROUP_RANK"),
            number_variable("LOCAL_WORLD_SIZE") == count,
            true,
            joined({"TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_ADDR", "MASTER_PORT"})};
  }
  if (const auto count = number_variable("OMPI_COMM_WORLD_SIZE")) {
    return {*count,
            number_variable("OMPI_COMM_WORLD_RANK").value_or(-1),
            host_name(),
            number_variable("OMPI_COMM_WORLD_LOCAL_SIZE") == count,
            true,
            joined({"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports"})};
  }
  if (const auto step = SlurmStep::from_environment())
    return {step->tasks, step->task, text_variable("SLURMD_NODENAME"), step->nodes == 1, true, step->key};
  return {};
}

}  // namespace

TaskContext TaskContext::find(const Tasks& asked) {
  TaskContext task;
  if (asked.nodes) {
    task = {*asked.nodes, asked.node_rank, std::to_string(asked.node_rank), false, false, asked.rendezvous};
  } else if (asked.join_launcher) {
    task = from_launcher();
    // torchrun's variables can be the same in jobs that have nothing to do with each other.
    task.key += text_variable("SLURM_JOB_ID") + (task.on_one_node ? host_name() : "");
  }
  if (task.count < 1 || task.count > max_tasks || task.index < 0 || task.index >= task.count) {
    throw InputError(fmt::format(
        "this process would be number {} of {}\na run has 1 to {} nodes or tasks, numbered from 0",
        task.index, task.count, max_tasks));
  }
  if (asked.rendezvous.empty() && !asked.nodes) return task;
  task.rendezvous = Address::parse(asked.rendezvous);
  if (!task.rendezvous) {
    throw InputError(
        fmt::format("the rendezvous '{}' is not HOST:PORT\ngive node 0's name or address and a free port, "
                    "like node0:29400",
                    printable(asked.rendezvous)));
  }
  return task;
}

}  // namespace gputrain
