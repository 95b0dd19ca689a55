// The leader's side of one attempt: has every task start its workers, and watches over all of them until they
// end.
#pragma once

#include "runtime/comm/task_group.hpp"

namespace gputrain {

struct Supervision {
  int attempt = 0;  // tells its reports from those of the one before
  double timeout_s = 0;
  std::stop_token stop;
  std::function<void(const Report&)> on_report = [](const Report& /*report*/) {};
};

// Returns each rank's outcome. Throws RunError with the first cause of a failure, as a Crash if a restart may
// help. This task has no worker left either way.
std::vector<Outcome> run_workers(TaskGroup& task_group, const Plan& plan,
                                 const std::vector<WorkerOrder>& orders, const Dataset& dataset,
                                 const Supervision& supervision);

}  // namespace gputrain
