#include "nn/passes/ordering.hpp"

#include <algorithm>

#include "nn/graph/fused_ops.hpp"
#include "nn/graph/run_if.hpp"

namespace gputrain::nn {
namespace {

// The bytes that one operand covers.
struct Region {
  int space;  // The index of a persistent buffer, or -1 for the arena.
  std::size_t begin, end;
  bool written;
};

std::vector<Region> regions_of(std::span<const Buffer> buffers, const MemoryLayout& arena,
                               const Access& access) {
  std::vector<Region> regions;
  for (const auto* tensors : {&access.reads, &access.writes}) {
    for (const Tensor& tensor : *tensors) {
      if (!tensor) continue;
      const bool in_arena = buffers[tensor.buffer].is_in_arena();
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

// Every rank must run its collectives in one order. The exception is a batch norm's sum, which has its own
// communicator and may overtake the gradients' exchanges, since the next layer is waiting for it. Fetches
// keep their order too, so that a later one takes no bandwidth from the one that is needed first.
bool keep_their_order(const Op& earlier, const Op& later) {
  if (later.is<Copy>() && earlier.is<Copy>())
    return later.get<Copy>().is_fetch && earlier.get<Copy>().is_fetch;
  return later.is<Exchange>() && earlier.is<Exchange>() &&
         (earlier.get<Exchange>().is_of_batch_norm || !later.get<Exchange>().is_of_batch_norm);
}

}  // namespace

bool is_background(const Op& op) {
  if (const auto* slice = op.get_if<SliceChannels>())
    return slice->is_of_weight && slice->y.size() < slice->x.size();
  if (const auto* product = op.get_if<Fp8Product>()) return product->y.type == DType::f32;
  if (const auto* sums = op.get_if<ColumnSums>()) return !sums->is_awaited;
  return op.is<ConvWeightGrad, LinearWeightGrad, Fold, UpdateStatistics, Update, UpdateAverages>();
}

const char* phase_name(const Program& program, std::size_t index) {
  const Op& op = program[index];
  if (op.is<LoadBatch>()) return "load";
  if (op.is<BlockLoss, WideLoss, RunIf>()) return "loss";
  if (op.is<Exchange>()) return "exchange";
  if (op.is<SumSquares, BeginUpdate, UpdateStatistics, Update, UpdateAverages>()) return "update";
  const bool follows_loss = std::ranges::any_of(std::span(program).first(index),
                                                &Op::is<BlockLoss, WideLoss, RunIf, ImportGradient>);
  return follows_loss ? "backward" : "forward";
}

MemoryLayout plan_arena_for_overlap(std::span<const Buffer> buffers, const Program& program,
                                    std::vector<Access> accesses) {
  constexpr std::size_t extra_lifetime_in_ops = 10;
  const std::vector<Access> original = accesses;
  for (std::size_t i = 0; i < program.size(); ++i) {
    if (!is_background(program[i])) continue;
    std::vector<Tensor>& later = accesses[std::min(i + extra_lifetime_in_ops, accesses.size() - 1)].reads;
    later.insert(later.end(), original[i].reads.begin(), original[i].reads.end());
    later.insert(later.end(), original[i].writes.begin(), original[i].writes.end());
  }
  return plan_arena(buffers, accesses);
}

std::vector<std::vector<int>> find_dependencies(std::span<const Buffer> buffers, const MemoryLayout& arena,
                                                const Program& program, std::span<const Access> accesses) {
  const auto count = static_cast<int>(accesses.size());
  std::vector<std::vector<Region>> regions;
  for (const Access& access : accesses) regions.push_back(regions_of(buffers, arena, access));
  std::vector<std::vector<int>> direct(count);
  std::vector<std::vector<std::uint8_t>> waits_for(count);  // Includes indirect dependencies.
  for (int op = 0; op < count; ++op) {
    waits_for[op].resize(op);
    for (int earlier = op - 1; earlier >= 0; --earlier) {
      if (waits_for[op][earlier] != 0) continue;
      if (!keep_their_order(program[earlier], program[op]) && !conflict(regions[op], regions[earlier]))
        continue;
      direct[op].push_back(earlier);
      waits_for[op][earlier] = 1;
      for (int i = 0; i < earlier; ++i) waits_for[op][i] |= waits_for[earlier][i];
    }
  }
  return direct;
}

}  // namespace gputrain::nn
