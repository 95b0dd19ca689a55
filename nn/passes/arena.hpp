// Memory planning. All temporaries lie in one arena, and those whose lifetimes do not overlap share bytes.
#pragma once

#include <span>
#include <vector>

#include "nn/graph/graph.hpp"

namespace gputrain::nn {

constexpr std::size_t buffer_alignment = 256;

// The places of all buffers with one Lifetime, within one block of memory.
struct MemoryLayout {
  std::vector<std::size_t> offsets;  // Indexed by buffer, and valid only for those with that Lifetime.
  std::size_t bytes = 0;
};

// Adds a temporary of at least that many bytes, which is absent if they are none.
inline Tensor add_workspace(Graph& graph, std::size_t bytes) {
  if (bytes == 0) return {};
  return graph.add({static_cast<int>(ceil_div(bytes, buffer_alignment)), 1, 1, buffer_alignment}, DType::u8);
}

std::vector<Access> accesses_of(const Program& program);

// Places the temporaries of one program, given what each op reads and writes, in program order.
MemoryLayout plan_arena(std::span<const Buffer> buffers, std::span<const Access> accesses);

// Places all buffers of one lifetime side by side.
MemoryLayout plan_side_by_side(std::span<const Buffer> buffers, Lifetime lifetime);

// Where each buffer lies while one program runs.
class Addresses {
 public:
  Addresses() = default;
  explicit Addresses(std::size_t buffers) : starts_(buffers) {}

  // Placing the temporaries places the pages too.
  void place(std::span<const Buffer> buffers, Lifetime lifetime, const MemoryLayout& layout,
             std::byte* base) {
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      if (lifetime == Lifetime::temporary ? buffers[i].is_in_arena() : buffers[i].lifetime == lifetime)
        starts_[i] = base + layout.offsets[i];
    }
  }

  // Returns null for an absent tensor.
  template <class T = float>
  T* data(const Tensor& tensor) const {
    return tensor ? reinterpret_cast<T*>(starts_[tensor.buffer] + tensor.byte_offset()) : nullptr;
  }

 private:
  std::vector<std::byte*> starts_;
};

}  // namespace gputrain::nn
