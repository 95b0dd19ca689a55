// A Group connects the ranks of a run through sockets to rank 0. It sums the gradients of CPU ranks, and
// carries everything that GPU ranks exchange outside the training step.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "nn/core/half.hpp"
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
    broadcast(std::as_writable_bytes(std::span(values)));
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

  void agree_on_largest(std::span<int> numbers) const override {
    std::vector<int> all(size_ * numbers.size());
    std::ranges::copy(numbers, all.begin() + rank_ * std::ssize(numbers));
    sum(std::span(all));
    for (std::size_t i = 0; i < all.size(); ++i)
      numbers[i % numbers.size()] = std::max(numbers[i % numbers.size()], all[i]);
  }

  // Returns the largest number that any rank passes.
  int largest(int own) const {
    agree_on_largest(std::span(&own, 1));
    return own;
  }

  // Copies bytes from the rank `owner` to rank 0. The other ranks have nothing to do.
  void send_to_first(int owner, std::span<std::byte> bytes) const {
    const Wait wait(waits_);
    ++exchanges_;
    if (owner == 0) return;
    if (rank_ == owner) channels_.front().send_bytes(bytes);
    if (rank_ == 0) channels_[owner - 1].receive_bytes(bytes);
  }

  void exchange(const nn::ExchangeSpec& spec, void* values, void* /*stream*/) override {
    const std::span bytes(static_cast<std::byte*>(values), spec.count * size_of(spec.type));
    const auto share_of = [&](int rank) {
      return bytes.subspan(bytes.size() / size_ * rank, bytes.size() / size_);
    };
    if (spec.kind == nn::ExchangeKind::all_reduce) return sum(spec.type, bytes);
    if (spec.kind == nn::ExchangeKind::all_gather) {
      for (int owner = 1; owner < size_; ++owner) send_to_first(owner, share_of(owner));
      return broadcast(bytes);
    }
    std::vector<std::byte> sums(bytes.begin(), bytes.end());
    sum(spec.type, sums);
    const std::span own = share_of(rank_);
    std::copy_n(sums.begin() + (own.begin() - bytes.begin()), own.size(), own.begin());
  }

 private:
  void sum(nn::DType type, std::span<std::byte> bytes) const {
    const auto sum_as = [&]<class T>(T /*type*/) {
      sum(std::span(reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)));
    };
    type == nn::DType::bf16 ? sum_as(nn::Bfloat16{}) : type == nn::DType::f64 ? sum_as(0.0) : sum_as(0.0F);
  }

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

// Creates an NCCL communicator for the group, in a CUDA build. Every rank must call this at the same point,
// with its GPU current. It calls `on_joined` before it tries a first collective.
std::unique_ptr<nn::Collective> make_nccl_collective(const Group& group,
                                                     const std::function<void()>& on_joined);

}  // namespace gputrain
