// Detects from the ranks' heartbeats that a run hangs, and works out which ranks cause the hang.
#pragma once

#include <gputrain/devices.hpp>

#include "runtime/comm/messages.hpp"

namespace gputrain {

// Times are in seconds since the ranks were started.
class Watchdog {
 public:
  Watchdog(const Plan& plan, double timeout_s)
      : plan_(plan), timeout_s_(timeout_s), ranks_(plan.ranks.size()) {}

  void record_heartbeat(int rank, const Heartbeat& heartbeat, double now);
  // Records that a rank has ended, so that its silence is not taken for a hang.
  void record_exit(int rank, double now);

  // Returns a failure if a rank has been silent, or no rank has made progress, for longer than the timeout.
  std::optional<WorkerFailure> find_hang(double now) const;

 private:
  struct RankState {
    Heartbeat heartbeat;
    double last_heard_s = 0;
    bool has_sent_heartbeat = false, has_ended = false;
  };

  std::vector<int> find_stragglers() const;
  std::string describe_ranks(const std::vector<int>& ranks) const;

  const Plan& plan_;
  double timeout_s_;
  double last_progress_s_ = 0;  // When any rank last made progress.
  std::vector<RankState> ranks_;
};

}  // namespace gputrain
