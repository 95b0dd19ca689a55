// The CUDA kernels of avg_pool and global_avg_pool.
#include "nn/cuda/primitives/channel_tiles.cuh"
#include "nn/cuda/primitives/windows.cuh"

namespace gputrain::nn::cuda {
namespace {

template <class T, int V>
__global__ __launch_bounds__(block_threads) void mean_of_image(ChannelTiles<V> tiles, unsigned area,
                                                               const Pack<T, V>* x, T* y) {
  await_earlier_kernels();
  float sums[V] = {};
  if (tiles.has_pack()) {
    tiles.for_each_pack_of_sample(
        area, [&](auto index) { return x[index]; },
        [&](auto /*index*/, const Pack<T, V>& values) {
#pragma unroll
          for (int i = 0; i < V; ++i) sums[i] += values[i];
        });
  }
  store_sample_totals(tiles, sums, 1.0F / area, y);
}

// A window that covers a large image needs a block of threads, not just one.
void launch_avg_pool(const AvgPool& op, const Context& ctx) {
  const Shape& shape = op.x.shape;
  if (op.window.tiles() && op.window.kernel == Extent{shape.h, shape.w} && op.window.area() > 16) {
    return dispatch_tiles(op.x.type, shape, [&]<class T, int V>(ChannelTiles<V> tiles) {
      launch(mean_of_image<T, V>, tiles.sample_grid(shape.n), ctx, tiles, op.window.area(), op.x, op.y);
    });
  }
  sum_windows(ctx, op.x, op.y, op.window, 1 / static_cast<float>(op.window.area()));
}

void launch_avg_pool_grad(const AvgPoolGrad& op, const Context& ctx) {
  spread_windows(ctx, op.dy, op.dx, op.window, 1 / static_cast<float>(op.window.area()));
}

const Registration avg_pool_kernels([] { register_kernels(launch_avg_pool, launch_avg_pool_grad); });

}  // namespace
}  // namespace gputrain::nn::cuda
