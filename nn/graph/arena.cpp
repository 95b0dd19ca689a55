#include "nn/graph/arena.hpp"

#include <algorithm>
#include <map>

namespace gputrain::nn {
namespace {

struct Life {
  int buffer = 0;
  std::size_t first = 0, last = 0;
  std::size_t bytes = 0, offset = 0;
};

std::vector<Life> lives_of_temporaries(std::span<const Buffer> buffers, std::span<const Access> steps) {
  std::map<int, Life> by_buffer;
  for (std::size_t step = 0; step < steps.size(); ++step) {
    for (const auto* tensors : {&steps[step].reads, &steps[step].writes}) {
      for (const Tensor& tensor : *tensors) {
        if (!tensor || buffers[tensor.buffer].lifetime != Lifetime::temporary) continue;
        const Life fresh{tensor.buffer, step, step, round_up(buffers[tensor.buffer].bytes, buffer_alignment)};
        by_buffer.try_emplace(tensor.buffer, fresh).first->second.last = step;
      }
    }
  }
  std::vector<Life> lives;
  lives.reserve(by_buffer.size());
  for (const auto& entry : by_buffer) lives.push_back(entry.second);
  return lives;
}

}  // namespace

// Largest first, each into the lowest gap that is free for its whole life.
Layout plan_arena(std::span<const Buffer> buffers, std::span<const Access> steps) {
  std::vector<Life> lives = lives_of_temporaries(buffers, steps);
  std::ranges::stable_sort(lives, std::greater{}, &Life::bytes);
  Layout layout{std::vector<std::size_t>(buffers.size())};
  std::vector<Life> placed;  // by offset
  for (Life& life : lives) {
    for (const Life& other : placed) {
      if (other.last < life.first || life.last < other.first) continue;
      if (life.offset + life.bytes <= other.offset) break;
      life.offset = std::max(life.offset, other.offset + other.bytes);
    }
    placed.insert(std::ranges::upper_bound(placed, life.offset, {}, &Life::offset), life);
    layout.offsets[life.buffer] = life.offset;
    layout.bytes = std::max(layout.bytes, life.offset + life.bytes);
  }
  return layout;
}

Layout plan_side_by_side(std::span<const Buffer> buffers, Lifetime lifetime) {
  Layout layout;
  for (const Buffer& buffer : buffers) {
    layout.offsets.push_back(layout.bytes);
    if (buffer.lifetime == lifetime) layout.bytes += round_up(buffer.bytes, buffer_alignment);
  }
  return layout;
}

}  // namespace gputrain::nn
