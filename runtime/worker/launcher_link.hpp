// A worker's connection to the launcher that started it. It sends the worker's messages and heartbeats, and
// ends the worker if the launcher dies.
#pragma once

#include <mutex>

#include "runtime/base/ticker.hpp"
#include "runtime/comm/group.hpp"
#include "runtime/worker/device.hpp"

namespace gputrain {

class LauncherLink {
 public:
  LauncherLink(Channel control, const Group& group, WorkerStatus& status);

  // Any thread may call this.
  void send(const WorkerMessage& message);

  // These send the worker's last message and exit the process. No destructors run, because teardown is slow
  // and can hang in NCCL.
  [[noreturn]] void leave(const WorkerMessage& last_message);
  [[noreturn]] void leave_after(const std::exception& error);

 private:
  void send_heartbeat();

  Channel control_;
  const Group& group_;
  WorkerStatus& status_;
  std::mutex send_mutex_;
  std::clock_t cpu_time_ = 0;
  Ticker heartbeats_;
};

}  // namespace gputrain
