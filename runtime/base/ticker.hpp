// A Ticker calls a function at a fixed interval, on a thread of its own, until the Ticker is destroyed.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace gputrain {

class Ticker {
 public:
  Ticker(double seconds, std::function<void()> tick)
      : thread_([seconds, tick = std::move(tick)](const std::stop_token& stop) {
          std::mutex mutex;
          std::unique_lock lock(mutex);
          std::condition_variable_any stopped;
          while (!stopped.wait_for(lock, stop, std::chrono::duration<double>(seconds),
                                   [&] { return stop.stop_requested(); }))
            tick();
        }) {}

 private:
  std::jthread thread_;
};

}  // namespace gputrain
