// Shows the progress of long work: of a download at once, and of loading, tuning or saving once it is slow.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <functional>
#include <mutex>
#include <string>

#include "runtime/base/stopwatch.hpp"

namespace gputrain {

// A program sets this before it starts any work. Any thread may call it, with one line of text.
inline std::function<void(const std::string&)>& on_slow_work() {
  static std::function<void(const std::string&)> callback;
  return callback;
}

class Meter {
 public:
  // `activity` is a phrase such as "loading the weights". `size` is the whole work, or zero if it is unknown.
  Meter(std::string activity, std::uint64_t size) : activity_(std::move(activity)), size_(size) {}

  // The first call starts the clock. Several threads may call this at once.
  void add(std::uint64_t work) {
    const std::lock_guard lock(mutex_);
    if (done_ == 0) elapsed_ = {};
    done_ += work;
    if (elapsed_.seconds() < due_s_ || done_ == size_ || !on_slow_work()) return;
    due_s_ = elapsed_.seconds() + seconds_between_lines;
    on_slow_work()(size_ > 0 ? fmt::format("{}: {}%", activity_, 100 * done_ / size_)
                             : fmt::format("{}: {} so far", activity_, done_));
  }

 private:
  static constexpr double seconds_between_lines = 5;

  std::string activity_;
  std::uint64_t size_, done_ = 0;
  Stopwatch elapsed_;
  double due_s_ = 2;
  std::mutex mutex_;
};

// `activity` is a phrase such as "downloading NAME". The counts are in bytes, and are 0 during a wait.
using OnProgress = std::function<void(const std::string& activity, std::uint64_t done, std::uint64_t size)>;

inline OnProgress& on_file_progress() {
  static OnProgress callback;
  return callback;
}

// Work on less than 1 MiB ends too soon to be worth showing.
inline void report_file_progress(const std::string& activity, std::uint64_t done, std::uint64_t size) {
  if (on_file_progress() && size > 1 << 20) on_file_progress()(activity, done, size);
}

}  // namespace gputrain
