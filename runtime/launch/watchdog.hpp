// Tells from the ranks' pulses whether a run hangs, and which ranks are to blame.
#pragma once

#include <gputrain/devices.hpp>

#include "runtime/comm/messages.hpp"

namespace gputrain {

// Times are in seconds since the ranks were started.
class Watchdog {
 public:
  Watchdog(const Plan& plan, double timeout_s)
      : plan_(plan), timeout_s_(timeout_s), ranks_(plan.ranks.size()) {}

  void hear(int rank, const Heartbeat& heartbeat, double now);
  // It has ended, and sends no more.
  void release(int rank, double now);

  // The error message, if the run hangs.
  std::optional<std::string> find_hang(double now) const;

 private:
  struct Rank {
    Heartbeat heartbeat;
    double heard_at = 0;
    bool has_spoken = false, has_ended = false;
  };

  std::vector<int> furthest_behind() const;
  std::string names_of(const std::vector<int>& ranks) const;

  const Plan& plan_;
  double timeout_s_, progress_at_ = 0;
  std::vector<Rank> ranks_;
};

}  // namespace gputrain
