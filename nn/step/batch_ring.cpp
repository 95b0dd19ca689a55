#include "nn/step/batch_ring.hpp"

#include <array>
#include <chrono>
#include <utility>

namespace gputrain::nn {

BatchRing::BatchRing(Backend& backend, SampleBuffers samples, BatchLoader loader, bool is_validation,
                     RowsOf rows_of)
    : backend_(backend),
      samples_(std::move(samples)),
      loader_(std::move(loader)),
      is_validation_(is_validation),
      rows_of_(std::move(rows_of)) {}

void BatchRing::drain() {
  for (; !requested_.empty(); requested_.pop_front()) {
    if (requested_.front().valid()) requested_.front().wait();
  }
}

void BatchRing::await(std::int64_t batch) {
  if (std::exchange(next_, batch) != batch) {
    drain();
    backend_.finish();
  }
  // One slot stays reserved for the previous batch, whose copy may still be under way.
  for (std::int64_t next = batch + std::ssize(requested_); requested_.size() + 1 < samples_.ring.size();
       ++next) {
    requested_.push_back(loader_({is_validation_, next, rows_of_(next),
                                  static_cast<std::byte*>(backend_.address(slot_of(next).inputs)),
                                  static_cast<std::byte*>(backend_.address(slot_of(next).targets))}));
  }
  const auto start = std::chrono::steady_clock::now();
  requested_.front().wait();
  waited_seconds_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void BatchRing::stage(std::int64_t batch) {
  await(batch);
  requested_.front().get();
  requested_.pop_front();
  ++next_;
  const SampleTensors& slot = slot_of(batch);
  backend_.start_uploads(
      std::array{Upload{backend_.address(slot.inputs), samples_.staging.inputs, samples_.stored.inputs},
                 Upload{backend_.address(slot.targets), samples_.staging.targets, samples_.stored.targets}});
}

}  // namespace gputrain::nn
