// What a worker is doing. The training thread writes it, and the heartbeat thread reads it.
#pragma once

#include <atomic>
#include <functional>
#include <stop_token>

#include "runtime/comm/messages.hpp"

namespace gputrain {

struct WorkerStatus {
  std::stop_token stop;  // Set when the run is asked to stop with a checkpoint.
  std::function<void(const std::string&)> log = [](const std::string& /*line*/) {};
  std::function<void(const std::string&)> note = [](const std::string& /*for_the_user*/) {};
  std::atomic<Heartbeat::Activity> activity = Heartbeat::starting;
  // These two have the same meaning as in Heartbeat.
  std::atomic<std::int64_t> step = 0, progress = 0;
  std::atomic<const nn::Collective*> collective = nullptr;  // The heartbeat thread checks it for failures.

  void begin(Heartbeat::Activity next) {
    activity = next;
    ++progress;
  }
};

}  // namespace gputrain
