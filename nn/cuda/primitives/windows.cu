// The kernels that sum over windows, for average pooling and upsampling.
#include "nn/cuda/primitives/windows.cuh"

namespace gputrain::nn::cuda {
namespace {

template <class T, int V, bool Spreads>
__global__ void add_pixels(PackPerThread work, float factor, const Pack<T, V>* source, Pack<T, V>* result) {
  await_earlier_kernels();
  if (!work.has_work()) return;
  float sum[V] = {};
  const auto add = [&](Index pixel, int /*position*/) {
    const Pack<T, V> values = source[work.source_index(pixel)];
#pragma unroll
    for (int i = 0; i < V; ++i) sum[i] += values[i];
  };
  if constexpr (Spreads) {
    for_each_output_pixel(work.pixel(), work.window, work.source, add);
  } else {
    for_each_input_pixel(work.pixel(), work.window, work.source, add);
  }
  result[thread_index()] = Pack<T, V>::of([&](int i) { return sum[i] * factor; });
}

template <bool Spreads>
void launch_add_pixels(const Context& ctx, const Tensor& source, const Tensor& result, const Window& window,
                       float factor) {
  dispatch_windows(source, result, window, [&]<class T, int V>(const Grid& grid, const PackPerThread& work) {
    launch(add_pixels<T, V, Spreads>, grid, ctx, work, factor, source, result);
  });
}

}  // namespace

void sum_windows(const Context& ctx, const Tensor& source, const Tensor& result, const Window& window,
                 float factor) {
  launch_add_pixels<false>(ctx, source, result, window, factor);
}

void spread_windows(const Context& ctx, const Tensor& source, const Tensor& result, const Window& window,
                    float factor) {
  launch_add_pixels<true>(ctx, source, result, window, factor);
}

}  // namespace gputrain::nn::cuda
