// Where the device's time goes, as measured by the step itself.
#pragma once

#include <cstdint>

namespace gputrain::nn {

// Sums in nanoseconds. Whatever begins a span subtracts the time, and whatever ends it adds the time, so they
// need no other state, and are right whenever no step is running.
struct StepTimes {
  using Nanoseconds = unsigned long long;  // the type that CUDA's atomics take

  Nanoseconds whole = 0;     // from a step's first op to its last
  Nanoseconds loading = 0;   // of that, gathering the batch
  Nanoseconds exchange = 0;  // and the all-reduces that nothing hides
};

}  // namespace gputrain::nn
