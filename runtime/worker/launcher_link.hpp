// A worker's line to its launcher: the job in, and reports and pulses out. The worker ends when the launcher
// does.
#pragma once

#include <mutex>

#include "runtime/base/ticker.hpp"
#include "runtime/comm/group.hpp"
#include "runtime/worker/worker_status.hpp"

namespace gputrain {

class LauncherLink {
 public:
  LauncherLink(Channel control, const Group& group, WorkerStatus& status);

  // From any thread.
  void send(const Report& report);

  // Nothing is torn down: that is slow, and with NCCL it can hang.
  [[noreturn]] void leave(const Report& last_report);
  [[noreturn]] void leave_after(const std::exception& error);

 private:
  void send_heartbeat();

  Channel control_;
  const Group& group_;
  WorkerStatus& status_;
  std::mutex sending_;
  std::clock_t cpu_time_ = 0;
  Ticker heartbeats_;
};

}  // namespace gputrain
