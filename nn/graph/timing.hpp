// Where the device's time goes, as measured by the step itself.
#pragma once

#include <cstdint>

namespace gputrain::nn {

// Each field sums the lengths of many spans. The op that begins a span subtracts the clock's reading, and the
// op that ends it adds the reading. The sums thus need no other state, and are right whenever no step runs.
struct StepTimes {
  using Nanoseconds = unsigned long long;  // CUDA's atomics take this type.

  Nanoseconds total = 0;     // From a step's first op to its last.
  Nanoseconds loading = 0;   // The part of `total` spent on gathering the batch.
  Nanoseconds exchange = 0;  // The part of `total` spent on all-reduces that no computation overlaps.
};

}  // namespace gputrain::nn
