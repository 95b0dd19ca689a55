// Prefetches streamed batches: the host loads the next few into pinned memory while the device computes.
#pragma once

#include <deque>
#include <functional>
#include <future>
#include <utility>

#include "nn/graph/backend.hpp"
#include "nn/step/step_graph.hpp"

namespace gputrain::nn {

struct BatchRequest {
  bool is_validation = false;
  std::int64_t number = 0;  // The step, or the batch of a validation, from 0.
  std::vector<SampleDraw> rows;
  std::byte* inputs = nullptr;
  std::byte* targets = nullptr;
};

// Starts to write the requested samples to `inputs` and `targets`, and returns at once. Requests are served
// in the order in which they were made.
using BatchLoader = std::function<std::future<void>(BatchRequest)>;

class BatchRing {
 public:
  // Returns the samples of a batch, counted from 0, or none if there is no such batch.
  using RowsOf = std::function<std::vector<SampleDraw>(std::int64_t batch)>;

  BatchRing(Backend& backend, SampleBuffers samples, BatchLoader loader, bool is_validation, RowsOf rows_of);
  BatchRing(BatchRing&&) = default;
  ~BatchRing() { drain(); }

  // Waits until a batch is loaded.
  void await(std::int64_t batch);
  // Queues the copy of a batch to the device, for the next program. It waits until the previous batch has
  // been copied, so that its slot can be reused.
  void stage(std::int64_t batch);

  double take_waited_seconds() { return std::exchange(waited_seconds_, 0); }

 private:
  // Waits for all requested loads, and discards them.
  void drain();
  const SampleTensors& slot_of(std::int64_t batch) const {
    return samples_.ring[batch % samples_.ring.size()];
  }

  Backend& backend_;
  SampleBuffers samples_;
  BatchLoader loader_;
  bool is_validation_;
  RowsOf rows_of_;
  std::int64_t next_ = 0;
  std::deque<std::future<void>> requested_;  // The loads of the batches from next_ on.
  double waited_seconds_ = 0;
};

}  // namespace gputrain::nn
