// The operations that combine values across ranks, and the interface of whatever carries them out.
#pragma once

#include <compare>
#include <span>

#include "nn/core/tensor.hpp"

namespace gputrain::nn {

// All of them work in place. The values are divided evenly into one share for each rank, in rank order.
enum class ExchangeKind : std::uint8_t {
  all_reduce,      // Every rank gets the sum of all values.
  reduce_scatter,  // Every rank gets the sum of its own share, and keeps the rest as it was.
  all_gather,      // Every rank gets each share from the rank that owns it.
};

struct ExchangeSpec {
  ExchangeKind kind = ExchangeKind::all_reduce;
  DType type = DType::f32;
  std::size_t count = 0;
  // The sums of a synchronised batch norm have a communicator of their own, so that they can pass the
  // gradients.
  bool is_of_batch_norm = false;

  auto operator<=>(const ExchangeSpec&) const = default;
};

// A model of how long collectives take on a ring of ranks.
struct Link {
  static constexpr double usual_gb_per_s = 20;  // This is about the rate of PCIe 4.

  int ranks = 1;
  double gb_per_s = usual_gb_per_s;

  double latency() const { return 10e-6 * (ranks - 1); }
  double seconds_per_byte(ExchangeKind kind) const {
    return (kind == ExchangeKind::all_reduce ? 2e-9 : 1e-9) * (ranks - 1) / ranks / gb_per_s;
  }
  double seconds(const ExchangeSpec& spec) const {
    return latency() + seconds_per_byte(spec.kind) * static_cast<double>(spec.count * size_of(spec.type));
  }
  // Returns how many multiprocessors NCCL's kernels hold on such a link.
  int multiprocessors() const { return gb_per_s >= 100 ? 24 : 4; }
};

class Collective {
 public:
  virtual ~Collective() = default;
  // `stream` is the CUDA stream, or null on the CPU.
  virtual void exchange(const ExchangeSpec& spec, void* values, void* stream) = 0;
  // Connects and allocates whatever such an exchange needs. All ranks call this in the same order.
  virtual void rehearse(const ExchangeSpec& /*spec*/) {}
  // Replaces each number by the largest that any rank has in its place.
  virtual void agree_on_largest(std::span<int> /*numbers*/) const {}
  // Returns the rate of the link between the ranks, which is the same number on all of them.
  virtual double gb_per_s() const { return Link::usual_gb_per_s; }
  // Throws if an exchange that is under way has failed, which may leave it waiting for ever. Any thread may
  // call this.
  virtual void check_for_failure() const {}
};

}  // namespace gputrain::nn
