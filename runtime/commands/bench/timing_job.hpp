// Runs the workers of a benchmark, which has no run folder.
#pragma once

#include "runtime/base/scratch_folder.hpp"
#include "runtime/comm/worker_spec.hpp"
#include "runtime/launch/supervise.hpp"

namespace gputrain {

inline std::vector<WorkerResult> run_timing_job(const Plan& plan, const TaskDevices& devices,
                                                const Settings& settings, WorkerJob job,
                                                const Dataset& dataset) {
  const ScratchFolder folder;
  job.config = settings.resolved_yaml;
  job.folder = folder.path();
  TaskGroup single_task;
  return run_workers(single_task, plan,
                     make_worker_specs(plan, std::array{devices}, settings, std::move(job)), dataset,
                     {.timeout_s = settings.train.timeout_s});
}

}  // namespace gputrain
