// What a worker is doing, kept where the thread that sends its pulses can read it.
#pragma once

#include <atomic>
#include <functional>
#include <stop_token>

#include "runtime/comm/messages.hpp"

namespace gputrain {

struct WorkerStatus {
  std::stop_token stop;
  std::function<void(const std::string&)> log = [](const std::string& /*line*/) {};
  std::atomic<Heartbeat::Activity> activity = Heartbeat::starting;
  std::atomic<std::int64_t> step = 0, progress = 0;

  void begin(Heartbeat::Activity next) {
    activity = next;
    ++progress;
  }
};

}  // namespace gputrain
