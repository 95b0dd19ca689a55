// Runs a job that has no run folder, such as an evaluation or a benchmark, on the devices of this task.
#pragma once

#include "runtime/base/temporary_files.hpp"
#include "runtime/comm/worker_spec.hpp"
#include "runtime/launch/supervise.hpp"

namespace gputrain {

// The config and the timeout come from `settings`.
inline std::vector<WorkerResult> run_local_job(const Plan& plan, const TaskDevices& devices,
                                               const Settings& settings, WorkerJob job,
                                               const Dataset& dataset, SupervisorOptions options = {}) {
  const ScratchFolder folder;
  job.config = settings.resolved_yaml;
  job.folder = folder.path();
  options.timeout_s = settings.train.timeout_s;
  TaskGroup single_task;
  return run_workers(single_task, plan,
                     make_worker_specs(plan, std::array{devices}, settings, std::move(job)), dataset,
                     options);
}

}  // namespace gputrain
