// The CUDA kernels of mixup and CutMix.
#include <algorithm>

#include "nn/cuda/primitives/common.cuh"
#include "nn/graph/mixing.hpp"

namespace gputrain::nn::cuda {
namespace {

__global__ void store_mix_draw(Sampling sampling, const Cursor* cursor, Shape image, MixDraw* draw) {
  await_earlier_kernels();
  *draw = draw_mix(sampling, cursor->step, image);
}

// blockIdx.x is the row, and blockIdx.y a part of it.
template <class From, class To>
__global__ void mix_rows(const MixDraw* step_draw, const From* x, Shape shape, To* y) {
  await_earlier_kernels();
  const MixDraw draw = *step_draw;
  const unsigned size = shape.sample_size();
#pragma unroll 4
  for (unsigned index = blockIdx.y * blockDim.x + threadIdx.x; index < size; index += gridDim.y * blockDim.x)
    y[Index{blockIdx.x} * size + index] = static_cast<To>(mixed_value(draw, x, shape, blockIdx.x, index));
}

void launch_draw_mix(const DrawMix& op, const Context& ctx) {
  launch(store_mix_draw, {1, 1}, ctx.stream, op.sampling, ctx.data<Cursor>(op.cursor), op.image,
         ctx.data<MixDraw>(op.draw));
}

void launch_mix_rows(const MixRows& op, const Context& ctx) {
  const Shape& shape = op.y.shape;
  const auto parts =
      std::min<std::int64_t>(ceil_div<std::int64_t>(shape.sample_size(), 4 * block_threads), 16);
  const Grid grid{{static_cast<unsigned>(shape.n), static_cast<unsigned>(parts)}, block_threads};
  const auto* draw = ctx.data<MixDraw>(op.draw);
  if (op.x.type == DType::i32)
    return launch(mix_rows<int, float>, grid, ctx.stream, draw, ctx.data<int>(op.x), shape, ctx.data(op.y));
  dispatch_type(op.y.type, [&]<class T>() {
    launch(mix_rows<T, T>, grid, ctx.stream, draw, ctx.data<T>(op.x), shape, ctx.data<T>(op.y));
  });
}

const Registration mixing_kernels([] {
  register_kernel(launch_draw_mix);
  register_kernel(launch_mix_rows);
});

}  // namespace
}  // namespace gputrain::nn::cuda
