// The ranks of a run, joined through rank 0 by sockets. It sums the gradients of CPU ranks, and carries what
// GPU ranks exchange outside the step.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "nn/graph/backend.hpp"
#include "runtime/comm/channel.hpp"

namespace gputrain {

class Group : public nn::Collective {
 public:
  // Rank 0 has a channel to each other rank, in order; the others have one, to rank 0.
  Group(int rank, int size, std::vector<Channel> channels)
      : rank_(rank), size_(size), channels_(std::move(channels)) {}

  int rank() const { return rank_; }
  int size() const { return size_; }

  void broadcast(std::span<std::byte> bytes) const {
    if (rank_ != 0) return channels_.front().receive_bytes(bytes);
    for (const Channel& channel : channels_) channel.send_bytes(bytes);
  }

  // In rank order, so every run and every rank gets the same bits.
  template <class T>
  void sum(std::span<T> values) const {
    if (rank_ != 0) {
      channels_.front().send_bytes(std::as_bytes(values));
    } else {
      std::vector<T> received(channels_.empty() ? 0 : values.size());
      for (const Channel& channel : channels_) {
        channel.receive_bytes(std::as_writable_bytes(std::span(received)));
        std::ranges::transform(values, received, values.begin(), std::plus{});
      }
    }
    broadcast(std::as_writable_bytes(values));
  }

  void sum(float* values, std::size_t count, void* /*stream*/) override { sum(std::span(values, count)); }

 private:
  int rank_, size_;
  std::vector<Channel> channels_;
};

}  // namespace gputrain
