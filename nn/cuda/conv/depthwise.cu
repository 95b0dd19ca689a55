// The depthwise kernels that serve any window, and the small kernels that all depthwise convolutions need.
#include "nn/cuda/conv/depthwise.hpp"
#include "nn/cuda/primitives/channel_tiles.cuh"
#include "nn/cuda/primitives/windows.cuh"

namespace gputrain::nn::cuda {
namespace {

template <class T>
__global__ void stage_weight(unsigned taps, unsigned channels, bool flips, const T* weight, float* staged) {
  await_earlier_kernels();
  allow_next_kernel();
  const Index index = thread_index();
  const Index tap = index / channels;
  if (tap < taps)
    staged[index] = static_cast<float>(weight[index % channels * taps + (flips ? taps - 1 - tap : tap)]);
}

__global__ void sum_gradients(ColumnReduction columns, unsigned channels, const float* gradients,
                              float* dweight) {
  await_earlier_kernels();
  const float total = columns.totals<1>(gradients).x;
  const unsigned taps = columns.count / channels;
  if (columns.owns_total()) dweight[columns.column() % channels * taps + columns.column() / channels] = total;
}

// Returns the input position that a tap of an output position reads, along one axis.
__device__ int input_at(int output, int tap, int stride, int padding, int dilation) {
  return output * stride - padding + tap * dilation;
}

// Reverses input_at. Returns -1 if no output position reads that input with that tap.
__device__ int output_at(int input, int tap, int stride, int padding, int dilation) {
  const int start = input + padding - tap * dilation;
  return start >= 0 && start % stride == 0 ? start / stride : -1;
}

// A thread computes one pack of y, or with `Backwards` one of dx.
template <class T, int V, bool Backwards>
__global__ void depthwise_pixel(PackPerThread work, const Pack<T, V>* source, const Pack<float, V>* weight,
                                Pack<T, V>* result) {
  await_earlier_kernels();
  if (!work.has_work()) return;
  const Window& window = work.window;
  const Pixel own = work.pixel();
  const unsigned pack = thread_index() % work.packs;
  float sums[V] = {};
  for (int i = 0; i < window.kernel.h; ++i) {
    const int y =
        (Backwards ? output_at : input_at)(own.y, i, window.stride.h, window.padding.h, window.dilation.h);
    for (int j = 0; j < window.kernel.w; ++j) {
      const Pixel from{
          own.n, y,
          (Backwards ? output_at : input_at)(own.x, j, window.stride.w, window.padding.w, window.dilation.w)};
      if (!from.is_inside(work.source)) continue;
      const Pack<T, V> values = source[from.index(work.source) * work.packs + pack];
      const Pack<float, V> factors = weight[Index(i * window.kernel.w + j) * work.packs + pack];
#pragma unroll
      for (int c = 0; c < V; ++c) sums[c] += values[c] * factors[c];
    }
  }
  result[thread_index()] = Pack<T, V>::of([&](int c) { return sums[c]; });
}

// A thread sums one pack of one tap, over every so many pixels of dy. `work` has x as its source and dy as
// its result.
template <class T, int V>
__global__ void depthwise_pixel_weight_grad(PackPerThread work, unsigned workers, const Pack<T, V>* x,
                                            const Pack<T, V>* dy, Pack<float, V>* gradients) {
  await_earlier_kernels();
  const Window& window = work.window;
  const unsigned taps = window.kernel.h * window.kernel.w;
  const unsigned pack = thread_index() % work.packs;
  const int tap = thread_index() / work.packs % taps;
  const Index worker = thread_index() / work.packs / taps;
  if (worker >= workers) return;
  Pack<float, V> sums{};
  for (Index pixel = worker; pixel < work.result.pixels(); pixel += workers) {
    const Pixel own = Pixel::at(pixel, work.result);
    const Pixel from{
        own.n, input_at(own.y, tap / window.kernel.w, window.stride.h, window.padding.h, window.dilation.h),
        input_at(own.x, tap % window.kernel.w, window.stride.w, window.padding.w, window.dilation.w)};
    if (!from.is_inside(work.source)) continue;
    const Pack<T, V> values = x[from.index(work.source) * work.packs + pack];
    const Pack<T, V> gradient = dy[pixel * work.packs + pack];
#pragma unroll
    for (int c = 0; c < V; ++c) sums.values[c] += values[c] * gradient[c];
  }
  gradients[thread_index()] = sums;
}

template <class T, int V>
LibraryKernel by_pixels(const Convolution& conv) {
  const std::size_t weight_bytes = conv.weight.size() * sizeof(float);
  const unsigned packs = conv.x.c / V;
  if (conv.direction == Convolution::weight_gradient) {
    const std::int64_t per_worker = conv.weight.size() / V;
    const int workers = std::clamp<std::int64_t>((1 << 18) / per_worker, 1, conv.y.pixels());
    return {workers * weight_bytes, [=](const Operands& operands, cudaStream_t stream) {
              launch(depthwise_pixel_weight_grad<T, V>, one_thread_each(workers * per_worker), stream,
                     PackPerThread{conv.x, conv.y, conv.window, packs}, workers, operands.b, operands.a,
                     operands.workspace);
              sum_depthwise_gradients(conv, workers, operands, stream);
            }};
  }
  const bool backwards = conv.direction == Convolution::input_gradient;
  const PackPerThread work{backwards ? conv.y : conv.x, backwards ? conv.x : conv.y, conv.window, packs};
  return {weight_bytes, [=](const Operands& operands, cudaStream_t stream) {
            stage_depthwise_weight(conv, false, operands, stream);
            launch(backwards ? depthwise_pixel<T, V, true> : depthwise_pixel<T, V, false>,
                   one_thread_each(work.result.size() / V), stream, work, operands.a, operands.workspace,
                   operands.result);
          }};
}

}  // namespace

void stage_depthwise_weight(const Convolution& conv, bool flips, const Operands& operands,
                            cudaStream_t stream) {
  dispatch_type(conv.type, [&]<class T>() {
    launch(stage_weight<T>, one_thread_each(conv.weight.size()), stream, conv.window.area(), conv.x.c, flips,
           operands.b, operands.workspace);
  });
}

void sum_depthwise_gradients(const Convolution& conv, int count, const Operands& operands,
                             cudaStream_t stream) {
  const ColumnReduction columns{static_cast<unsigned>(count), static_cast<unsigned>(conv.weight.size())};
  launch(sum_gradients, columns.grid(), stream, columns, conv.x.c, operands.workspace, operands.result);
}

LibraryKernel depthwise_by_pixels(const Convolution& conv) {
  LibraryKernel kernel;
  dispatch_pack(conv.type, conv.x.c, [&]<class T, int V>() { kernel = by_pixels<T, V>(conv); });
  return kernel;
}

}  // namespace gputrain::nn::cuda
