// A Group connects the ranks of a run through sockets to rank 0. It sums the gradients of CPU ranks, and
// carries everything that GPU ranks exchange outside the training step.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <string>
#include <vector>

#include "nn/graph/backend.hpp"
#include "runtime/os/channel.hpp"

namespace gputrain {

class Group : public nn::Collective {
 public:
  // Rank 0 has a channel to each other rank, in order; the others have one, to rank 0.
  Group(int rank, int size, std::vector<Channel> channels)
      : rank_(rank), size_(size), channels_(std::move(channels)) {}

  int rank() const { return rank_; }
  int size() const { return size_; }
  // The heartbeat thread reads these two, to tell a rank that waits for its peers from one that hangs.
  bool is_waiting() const { return waits_ > 0; }
  std::int64_t exchanges() const { return exchanges_; }

  void broadcast(std::span<std::byte> bytes) const {
    const Wait wait(waits_);
    ++exchanges_;
    if (rank_ != 0) return channels_.front().receive_bytes(bytes);
    for (const Channel& channel : channels_) channel.send_bytes(bytes);
  }

  template <class T>
  requires std::is_trivially_copyable_v<T>
  void broadcast_value(T& value) const { broadcast(std::as_writable_bytes(std::span(&value, 1))); }

  // Sends rank 0's values. The other ranks' vectors are resized to fit.
  template <class T>
  void broadcast(std::vector<T>& values) const {
    std::uint64_t size = values.size();
    broadcast_value(size);
    values.resize(size);
    // The values travel in parts, so that a long transfer still counts as progress.
    constexpr std::size_t part = 1 << 20;
    for (std::size_t start = 0; start < size; start += part)
      broadcast(std::as_writable_bytes(std::span(values).subspan(start, std::min(part, size - start))));
  }

  // Sums the values of all ranks in place. They are added in rank order, so every rank and every run gets the
  // same bits.
  template <class T>
  void sum(std::span<T> values) const {
    const Wait wait(waits_);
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

  // Returns the bytes of every rank, in rank order. It is quick if they are all empty.
  std::vector<std::string> gather(const std::string& own) const {
    std::vector<std::size_t> sizes(size_);
    sizes[rank_] = own.size();
    sum(std::span(sizes));
    std::vector<std::string> all(size_);
    for (int rank = 0; rank < size_; ++rank) {
      all[rank] = rank == rank_ ? own : std::string(sizes[rank], '\0');
      if (sizes[rank] > 0) sum(std::span(all[rank]));
    }
    return all;
  }

  void sum(float* values, std::size_t count, void* /*stream*/) override { sum(std::span(values, count)); }

 private:
  // Marks this rank as waiting for as long as it exists.
  struct Wait {
    explicit Wait(std::atomic<int>& count) : count(count) { ++count; }
    ~Wait() { --count; }
    std::atomic<int>& count;
  };

  int rank_, size_;
  mutable std::atomic<int> waits_ = 0;
  mutable std::atomic<std::int64_t> exchanges_ = 0;
  std::vector<Channel> channels_;
};

}  // namespace gputrain
