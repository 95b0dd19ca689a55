// What a worker is doing, kept where the thread that sends its pulses can read it.
#pragma once

#include <atomic>
#include <functional>
#include <stop_token>

#include "runtime/launch/messages.hpp"

namespace gputrain {

struct Vitals {
  std::stop_token stop;
  std::function<void(const std::string&)> log = [](const std::string& /*line*/) {};
  std::atomic<Pulse::Activity> activity = Pulse::starting;
  std::atomic<std::int64_t> step = 0, progress = 0;

  void begin(Pulse::Activity next) {
    activity = next;
    ++progress;
  }
};

}  // namespace gputrain
