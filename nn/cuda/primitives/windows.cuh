// The index arithmetic and the sums over windows that the pooling and upsampling kernels share.
#pragma once

#include "nn/cuda/primitives/common.cuh"

namespace gputrain::nn::cuda {

struct Pixel {
  int n, y, x;

  // A 32-bit `index` makes the divisions much faster.
  template <class Unsigned>
  __device__ static Pixel at(Unsigned index, const Shape& shape) {
    const Unsigned row = index / shape.w;
    const Unsigned sample = row / shape.h;
    return {static_cast<int>(sample), static_cast<int>(row - sample * shape.h),
            static_cast<int>(index - row * shape.w)};
  }

  __device__ bool is_inside(const Shape& shape) const {
    return y >= 0 && y < shape.h && x >= 0 && x < shape.w;
  }
  __device__ Index index(const Shape& shape) const { return (Index(n) * shape.h + y) * shape.w + x; }
};

// Calls visit(pixel index, position in the window) for each input pixel under the window of the output pixel
// `pixel`. A `Side` above 0 is an upper bound on the window's sides, which lets the loops unroll and their
// loads overlap.
template <int Side = 0, class Visit>
__device__ void for_each_input_pixel(const Pixel& pixel, const Window& window, const Shape& input,
                                     Visit visit) {
#pragma unroll
  for (int i = 0; i < (Side > 0 ? Side : window.kernel.h); ++i) {
#pragma unroll
    for (int j = 0; j < (Side > 0 ? Side : window.kernel.w); ++j) {
      const Pixel input_pixel{pixel.n, pixel.y * window.stride.h - window.padding.h + i,
                              pixel.x * window.stride.w - window.padding.w + j};
      if (i < window.kernel.h && j < window.kernel.w && input_pixel.is_inside(input))
        visit(input_pixel.index(input), i * window.kernel.w + j);
    }
  }
}

// Calls visit(pixel index, position in the window) for each output pixel whose window holds the input pixel
// `pixel`.
template <class Visit>
__device__ void for_each_output_pixel(const Pixel& pixel, const Window& window, const Shape& output,
                                      Visit visit) {
  const unsigned y = pixel.y + window.padding.h;
  const unsigned x = pixel.x + window.padding.w;
  const int last_y = y / window.stride.h;
  const int last_x = x / window.stride.w;
  for (int up = 0; up < ceil_div(window.kernel.h, window.stride.h); ++up) {
    for (int left = 0; left < ceil_div(window.kernel.w, window.stride.w); ++left) {
      const Pixel output_pixel{pixel.n, last_y - up, last_x - left};
      const int i = y - output_pixel.y * window.stride.h;
      const int j = x - output_pixel.x * window.stride.w;
      if (i < window.kernel.h && j < window.kernel.w && output_pixel.is_inside(output))
        visit(output_pixel.index(output), i * window.kernel.w + j);
    }
  }
}

// Describes a kernel in which each thread computes one pack of `result` from several pixels of `source`.
struct PackPerThread {
  Shape source, result;
  Window window;
  unsigned packs;  // In one pixel.

  __device__ bool has_work() const { return thread_index() < result.pixels() * packs; }
  __device__ Pixel pixel() const { return Pixel::at(thread_index() / packs, result); }
  // Returns the index of this thread's channels in a pixel of `source`.
  __device__ Index source_index(Index pixel_index) const {
    return pixel_index * packs + thread_index() % packs;
  }
};

// Calls visit<T, V>(grid, work) with the launch geometry of such a kernel.
template <class Visit>
void dispatch_windows(const Tensor& source, const Tensor& result, const Window& window, Visit visit) {
  dispatch_pack(result.type, result.shape.c, [&]<class T, int V>() {
    visit.template operator()<T, V>(
        one_thread_each(result.size() / V),
        PackPerThread{source.shape, result.shape, window, static_cast<unsigned>(result.shape.c / V)});
  });
}

enum class WindowSum : std::uint8_t {
  gather,  // Each pixel of `result` is `factor` times the sum of its window over `source`.
  spread,  // The transpose: `factor` times each pixel of `source` is added to its whole window in `result`.
};

template <class T, int V, WindowSum Kind>
__global__ void add_pixels(PackPerThread work, float factor, const Pack<T, V>* source, Pack<T, V>* result) {
  await_earlier_kernels();
  if (!work.has_work()) return;
  float sum[V] = {};
  const auto add = [&](Index pixel, int /*position*/) {
    const Pack<T, V> values = source[work.source_index(pixel)];
#pragma unroll
    for (int i = 0; i < V; ++i) sum[i] += values[i];
  };
  if constexpr (Kind == WindowSum::spread) {
    for_each_output_pixel(work.pixel(), work.window, work.source, add);
  } else {
    for_each_input_pixel(work.pixel(), work.window, work.source, add);
  }
  result[thread_index()] = Pack<T, V>::of([&](int i) { return sum[i] * factor; });
}

template <WindowSum Kind>
void sum_windows(const Context& ctx, const Tensor& source, const Tensor& result, const Window& window,
                 float factor) {
  dispatch_windows(source, result, window, [&]<class T, int V>(const Grid& grid, const PackPerThread& work) {
    launch(add_pixels<T, V, Kind>, grid, ctx, work, factor, source, result);
  });
}

}  // namespace gputrain::nn::cuda
