#include "nn/cuda/ordering.hpp"

#include <algorithm>

namespace gputrain::nn::cuda {
namespace {

struct Region {
  int space;  // a persistent buffer, or -1 for the arena
  std::size_t begin, end;
  bool written;
};

std::vector<Region> regions_of(std::span<const Buffer> buffers, const Layout& arena, const Access& access) {
  std::vector<Region> regions;
  for (const auto* tensors : {&access.reads, &access.writes}) {
    for (const Tensor& tensor : *tensors) {
      if (!tensor) continue;
      const bool in_arena = buffers[tensor.buffer].lifetime == Lifetime::temporary;
      const std::size_t begin = (in_arena ? arena.offsets[tensor.buffer] : 0) + tensor.byte_offset();
      regions.push_back(
          {in_arena ? -1 : tensor.buffer, begin, begin + tensor.bytes(), tensors == &access.writes});
    }
  }
  return regions;
}

bool conflict(const std::vector<Region>& some, const std::vector<Region>& others) {
  return std::ranges::any_of(some, [&](const Region& a) {
    return std::ranges::any_of(others, [&](const Region& b) {
      return (a.written || b.written) && a.space == b.space && a.begin < b.end && b.begin < a.end;
    });
  });
}

template <class... Kinds>
bool is_one_of(const FusedOp& op) {
  return (std::holds_alternative<Kinds>(op) || ...);
}

}  // namespace

bool is_background(const FusedOp& op) {
  return is_one_of<ConvWeightGrad, LinearWeightGrad, ColumnSums, Fold, Update>(op);
}

const char* phase_of(const FusedProgram& program, std::size_t index) {
  const FusedOp& op = program[index];
  if (is_one_of<LoadBatch>(op)) return "load";
  if (is_one_of<BlockLoss, Tally>(op)) return "loss";
  if (is_one_of<AllReduce>(op)) return "all-reduce";
  if (is_one_of<SumSquares, BeginUpdate, Update>(op)) return "update";
  return std::ranges::any_of(std::span(program).first(index), is_one_of<BlockLoss, TakeGradient>) ? "backward"
                                                                                                  : "forward";
}

Layout plan_arena_for_overlap(std::span<const Buffer> buffers, const FusedProgram& program,
                              std::vector<Access> steps) {
  constexpr std::size_t ops_to_keep = 10;
  const std::vector<Access> own = steps;
  for (std::size_t i = 0; i < program.size(); ++i) {
    if (!is_background(program[i])) continue;
    std::vector<Tensor>& later = steps[std::min(i + ops_to_keep, steps.size() - 1)].reads;
    later.insert(later.end(), own[i].reads.begin(), own[i].reads.end());
    later.insert(later.end(), own[i].writes.begin(), own[i].writes.end());
  }
  return plan_arena(buffers, steps);
}

std::vector<std::vector<int>> find_dependencies(std::span<const Buffer> buffers, const Layout& arena,
                                                const FusedProgram& program, std::span<const Access> steps) {
  const auto count = static_cast<int>(steps.size());
  std::vector<std::vector<Region>> regions;
  for (const Access& access : steps) regions.push_back(regions_of(buffers, arena, access));
  std::vector<std::vector<int>> direct(count);
  std::vector<std::vector<std::uint8_t>> waits_for(count);  // directly or not
  for (int op = 0; op < count; ++op) {
    waits_for[op].resize(op);
    for (int earlier = op - 1; earlier >= 0; --earlier) {
      // Every rank must run its collectives in one order.
      const bool collectives = is_one_of<AllReduce>(program[op]) && is_one_of<AllReduce>(program[earlier]);
      if (waits_for[op][earlier] != 0 || !(collectives || conflict(regions[op], regions[earlier]))) continue;
      direct[op].push_back(earlier);
      waits_for[op][earlier] = 1;
      for (int i = 0; i < earlier; ++i) waits_for[op][i] |= waits_for[earlier][i];
    }
  }
  return direct;
}

}  // namespace gputrain::nn::cuda
