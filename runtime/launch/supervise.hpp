// The coordinator's side of one attempt at a job: has every task start its workers, and monitors all of them
// until they end.
#pragma once

#include "runtime/comm/task_group.hpp"

namespace gputrain {

// A failure that a restart may cure.
struct RankFailure : TransientError, WorkerFailure {
  explicit RankFailure(const WorkerFailure& failure)
      : TransientError(failure.message), WorkerFailure(failure) {}
};

struct SupervisorOptions {
  int attempt = 0;  // Distinguishes this attempt's messages from late ones of the previous attempt.
  double timeout_s = 0;
  std::stop_token stop;
  // Receives every message except a worker's last.
  std::function<void(const WorkerMessage&)> on_message = [](const WorkerMessage& /*report*/) {};
  // It is asked many times a second, and has the effect of `stop` if it returns true.
  std::function<bool()> should_pause = [] { return false; };
};

// Returns each rank's result. If the run fails, it throws the first cause, which is a RankFailure if a
// restart may help. In both cases this task's workers have ended.
std::vector<WorkerResult> run_workers(TaskGroup& task_group, const Plan& plan,
                                      const std::vector<WorkerSpec>& specs, const Dataset& dataset,
                                      const SupervisorOptions& options);

}  // namespace gputrain
