// Measures elapsed wall-clock time.
#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

namespace gputrain {

// A Stopwatch starts when it is constructed.
class Stopwatch {
 public:
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// Counts only the time for which this process was running: a gap between two readings counts as half a second
// at most. Timeouts on other processes use this clock, so that suspending and resuming a whole job does not
// trigger them.
class WakingClock {
 public:
  double seconds() {
    constexpr double longest_gap_s = 0.5;
    return seconds_ += std::min(std::exchange(since_reading_, {}).seconds(), longest_gap_s);
  }

 private:
  Stopwatch since_reading_;
  double seconds_ = 0;
};

}  // namespace gputrain
