// A worker's line to its launcher: the job in, and reports and pulses out. The worker ends when the launcher
// does.
#pragma once

#include <mutex>

#include "runtime/comm/group.hpp"
#include "runtime/support/ticker.hpp"
#include "runtime/worker/vitals.hpp"

namespace gputrain {

class LauncherLink {
 public:
  LauncherLink(Channel control, const Group& group, Vitals& vitals);

  // From any thread.
  void send(const Report& report);

  // Nothing is torn down: that is slow, and with NCCL it can hang.
  [[noreturn]] void leave(const Report& last_report);
  [[noreturn]] void leave_after(const std::exception& error);

 private:
  void send_pulse();

  Channel control_;
  const Group& group_;
  Vitals& vitals_;
  std::mutex sending_;
  std::clock_t cpu_time_ = 0;
  Ticker pulses_;
};

}  // namespace gputrain
