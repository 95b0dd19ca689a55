// The CUDA kernels of max_pool, for where fusion has not joined it to a batch norm or a bias.
#include "nn/cuda/primitives/windows.cuh"

namespace gputrain::nn::cuda {
namespace {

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

const Registration max_pool_kernels([] { register_kernels(launch_max_pool, launch_max_pool_grad); });

}  // namespace
}  // namespace gputrain::nn::cuda
