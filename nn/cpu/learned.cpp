// The CPU kernels that move learned tokens into chunks and back.
#include <algorithm>

#include "nn/cpu/kernel.hpp"
#include "nn/graph/learned_ops.hpp"

namespace gputrain::nn::cpu {
namespace {

void find_learned(const FindLearned& op, const Context& ctx) {
  int count = 0;
  for (int position = 0; position < op.labels.size(); ++position) {
    if (ctx.data(op.row_mask)[position / op.labels.shape.w] != 0 &&
        ctx.data<int>(op.labels)[position] != ignored_label)
      ctx.data<int>(op.learned)[count++] = position;
  }
  op.sizes.divide(count, ctx.data<ChunkSpan>(op.spans));
}

void gather_learned(const GatherLearned& op, const Context& ctx) {
  const std::int64_t width = op.x.shape.c;
  *ctx.data(op.chunk_mask) = 1;
  for (int row = 0; row < op.chunk.shape.w; ++row) {
    const int position = ctx.data<ChunkSpan>(op.span)->position_of(ctx.data<int>(op.learned), row);
    float* to = ctx.data(op.chunk) + row * width;
    position < 0 ? std::fill_n(to, width, 0) : std::copy_n(ctx.data(op.x) + position * width, width, to);
    ctx.data<int>(op.chunk_labels)[row] = position < 0 ? ignored_label : ctx.data<int>(op.labels)[position];
  }
}

void scatter_learned(const ScatterLearned& op, const Context& ctx) {
  const std::int64_t width = op.dx.shape.c;
  const ChunkSpan span = *ctx.data<ChunkSpan>(op.span);
  for (int row = 0; row < span.count; ++row)
    std::copy_n(ctx.data(op.dchunk) + row * width, width,
                ctx.data(op.dx) + span.position_of(ctx.data<int>(op.learned), row) * width);
}

const Registration learned_kernels([] { register_kernels(find_learned, gather_learned, scatter_learned); });

}  // namespace
}  // namespace gputrain::nn::cpu
