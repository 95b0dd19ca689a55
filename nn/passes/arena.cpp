#include "nn/passes/arena.hpp"

#include <algorithm>
#include <map>

namespace gputrain::nn {
namespace {

struct OpSpan {
  std::size_t first = 0, last = 0;
};

struct LiveRange {
  int buffer = 0;
  std::vector<OpSpan> spans;  // A buffer that is recomputed has several.
  std::size_t bytes = 0, offset = 0;

  bool overlaps(const LiveRange& other) const {
    return std::ranges::any_of(spans, [&](const OpSpan& a) {
      return std::ranges::any_of(other.spans,
                                 [&](const OpSpan& b) { return a.first <= b.last && b.first <= a.last; });
    });
  }
};

std::vector<LiveRange> find_live_ranges(std::span<const Buffer> buffers, std::span<const Access> accesses) {
  std::map<int, LiveRange> by_buffer;
  for (std::size_t op = 0; op < accesses.size(); ++op) {
    for (const Tensor& tensor : accesses[op].recomputed)
      by_buffer.at(tensor.buffer).spans.push_back({op, op});
    for (const auto* tensors : {&accesses[op].reads, &accesses[op].writes}) {
      for (const Tensor& tensor : *tensors) {
        if (!tensor || !buffers[tensor.buffer].is_in_arena()) continue;
        const LiveRange fresh{
            tensor.buffer, {{op, op}}, round_up(buffers[tensor.buffer].bytes, buffer_alignment)};
        by_buffer.try_emplace(tensor.buffer, fresh).first->second.spans.back().last = op;
      }
    }
  }
  std::vector<LiveRange> ranges;
  ranges.reserve(by_buffer.size());
  for (const auto& entry : by_buffer) ranges.push_back(entry.second);
  return ranges;
}

}  // namespace

std::vector<Access> accesses_of(const Program& program) {
  std::vector<Access> accesses(program.size());
  std::ranges::transform(program, accesses.begin(), &Op::access);
  return accesses;
}

// The largest buffers are placed first, each into the lowest gap that is free for its whole live range.
MemoryLayout plan_arena(std::span<const Buffer> buffers, std::span<const Access> accesses) {
  std::vector<LiveRange> ranges = find_live_ranges(buffers, accesses);
  std::ranges::stable_sort(ranges, std::greater{}, &LiveRange::bytes);
  MemoryLayout layout{std::vector<std::size_t>(buffers.size())};
  std::vector<LiveRange> placed;  // Sorted by offset.
  for (LiveRange& range : ranges) {
    for (const LiveRange& other : placed) {
      if (!range.overlaps(other)) continue;
      if (range.offset + range.bytes <= other.offset) break;
      range.offset = std::max(range.offset, other.offset + other.bytes);
    }
    placed.insert(std::ranges::upper_bound(placed, range.offset, {}, &LiveRange::offset), range);
    layout.offsets[range.buffer] = range.offset;
    layout.bytes = std::max(layout.bytes, range.offset + range.bytes);
  }
  return layout;
}

MemoryLayout plan_side_by_side(std::span<const Buffer> buffers, Lifetime lifetime) {
  MemoryLayout layout;
  for (const Buffer& buffer : buffers) {
    layout.offsets.push_back(layout.bytes);
    if (buffer.lifetime == lifetime) layout.bytes += round_up(buffer.bytes, buffer_alignment);
  }
  return layout;
}

}  // namespace gputrain::nn
