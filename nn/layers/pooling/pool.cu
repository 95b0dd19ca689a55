// The CUDA kernels of the pools, for where fusion has not joined them to another op.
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
  sum_windows<WindowSum::gather>(ctx, op.x, op.y, op.window, 1 / static_cast<float>(op.window.area()));
}

void launch_avg_pool_grad(const AvgPoolGrad& op, const Context& ctx) {
  sum_windows<WindowSum::spread>(ctx, op.dy, op.dx, op.window, 1 / static_cast<float>(op.window.area()));
}

template <class T, int V>
__global__ void max_pool(PackPerThread work, const Pack<T, V>* x, Pack<int, V>* argmax, Pack<T, V>* y) {
  await_earlier_kernels();
  if (!work.has_work()) return;
  auto max = Pack<float, V>::of([](int) { return -INFINITY; });
  Pack<int, V> position_of_max{};
  for_each_input_pixel(work.pixel(), work.window, work.source, [&](Index pixel, int position) {
    const Pack<T, V> values = x[work.source_index(pixel)];
#pragma unroll
    for (int i = 0; i < V; ++i) {
      if (!is_new_max(values[i], max[i])) continue;
      max.values[i] = values[i];
      position_of_max.values[i] = position;
    }
  });
  argmax[thread_index()] = position_of_max;
  y[thread_index()] = Pack<T, V>::of([&](int i) { return max[i]; });
}

// Each input pixel collects the gradients of the windows whose maximum it was, so no atomics are needed.
template <class T, int V>
__global__ void max_pool_grad(PackPerThread work, const Pack<T, V>* dy, const Pack<int, V>* argmax,
                              Pack<T, V>* dx) {
  await_earlier_kernels();
  if (!work.has_work()) return;
  float sum[V] = {};
  for_each_output_pixel(work.pixel(), work.window, work.source, [&](Index pixel, int position) {
    const Pack<T, V> values = dy[work.source_index(pixel)];
    const Pack<int, V> position_of_max = argmax[work.source_index(pixel)];
#pragma unroll
    for (int i = 0; i < V; ++i) sum[i] += position_of_max.values[i] == position ? values[i] : 0;
  });
  dx[thread_index()] = Pack<T, V>::of([&](int i) { return sum[i]; });
}

void launch_max_pool(const MaxPool& op, const Context& ctx) {
  dispatch_windows(op.x, op.y, op.window, [&]<class T, int V>(const Grid& grid, const PackPerThread& work) {
    launch(max_pool<T, V>, grid, ctx, work, op.x, op.argmax, op.y);
  });
}

void launch_max_pool_grad(const MaxPoolGrad& op, const Context& ctx) {
  dispatch_windows(op.dy, op.dx, op.window, [&]<class T, int V>(const Grid& grid, const PackPerThread& work) {
    launch(max_pool_grad<T, V>, grid, ctx, work, op.dy, op.argmax, op.dx);
  });
}

const Registration pool_kernels([] {
  register_kernels(launch_avg_pool, launch_avg_pool_grad, launch_max_pool, launch_max_pool_grad);
});

}  // namespace
}  // namespace gputrain::nn::cuda
