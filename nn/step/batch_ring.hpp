// Batches that the host prepares ahead of the device, in memory that the device can copy from without
// waiting.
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
  std::vector<Draw> rows;
  std::byte* inputs = nullptr;
  std::byte* targets = nullptr;
};

// Fills in the samples, in the order of the requests, and returns at once.
using Feed = std::function<std::future<void>(BatchRequest)>;

class BatchRing {
 public:
  // `rows_of` gives the samples of each batch from 0 on, and none if there is no such batch.
  using RowsOf = std::function<std::vector<Draw>(std::int64_t batch)>;

  BatchRing(Backend& backend, StoredSamples samples, Feed feed, bool is_validation, RowsOf rows_of);
  BatchRing(BatchRing&&) = default;
  ~BatchRing() { drain(); }

  // Puts the batch on the device for the next program. It waits for the one before the last, to reuse its
  // memory.
  void stage(std::int64_t batch);

  double take_waited_seconds() { return std::exchange(waited_seconds_, 0); }

 private:
  void drain();

  Backend& backend_;
  StoredSamples samples_;
  Feed feed_;
  bool is_validation_;
  RowsOf rows_of_;
  std::int64_t next_ = 0;
  std::deque<std::future<void>> requested_;  // from next_ on
  double waited_seconds_ = 0;
};

}  // namespace gputrain::nn
