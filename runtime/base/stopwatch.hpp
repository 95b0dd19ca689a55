// Elapsed wall-clock time.
#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

namespace gputrain {

class Stopwatch {
 public:
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// Leaves out long gaps between readings, in which the process was suspended with its job or held up. Time
// limits on other processes use it.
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
