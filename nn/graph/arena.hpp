// Memory planning: temporaries whose lives do not overlap share the same bytes.
#pragma once

#include <span>
#include <vector>

#include "nn/graph/graph.hpp"

namespace gputrain::nn {

constexpr std::size_t buffer_alignment = 256;

struct Layout {
  std::vector<std::size_t> offsets;  // by buffer; only those of the kind that was planned mean anything
  std::size_t bytes = 0;
};

// `steps` is what each op of one program touches, in order.
Layout plan_arena(std::span<const Buffer> buffers, std::span<const Access> steps);

// Places all buffers of one lifetime side by side.
Layout plan_side_by_side(std::span<const Buffer> buffers, Lifetime lifetime);

template <class Ops>
std::vector<Access> accesses_of(const Ops& ops) {
  std::vector<Access> steps;
  steps.reserve(ops.size());
  for (const auto& op : ops) steps.push_back(access_of(op));
  return steps;
}

// Where each buffer lies while one program runs.
class Addresses {
 public:
  Addresses() = default;
  explicit Addresses(std::size_t buffers) : starts_(buffers) {}

  void place(std::span<const Buffer> buffers, Lifetime lifetime, const Layout& layout, std::byte* base) {
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      if (buffers[i].lifetime == lifetime) starts_[i] = base + layout.offsets[i];
    }
  }

  // Null for an absent tensor.
  template <class T = float>
  T* of(const Tensor& tensor) const {
    return tensor ? reinterpret_cast<T*>(starts_[tensor.buffer] + tensor.byte_offset()) : nullptr;
  }

 private:
  std::vector<std::byte*> starts_;
};

}  // namespace gputrain::nn
