// Decides where pixels are merged, and has the kernels that rearrange a weight for that, and its gradient
// back.
#include <algorithm>

#include "nn/cuda/conv/merged_pixels.hpp"
#include "nn/cuda/primitives/windows.cuh"

namespace gputrain::nn::cuda {
namespace {

// With its tap j, the output pixel at `place` within a merged pixel reads the input pixel at place + j +
// shift, counted from the start of the merged window.
struct MergedTaps {
  Shape weight, merged;
  int shift;
};

template <class T>
__global__ void merge_weight(MergedTaps taps, const T* weight, T* merged) {
  await_earlier_kernels();
  const unsigned index = thread_index();
  if (index >= taps.merged.size()) return;
  const unsigned row_size = taps.merged.w * taps.merged.c;
  const int output = index / row_size / taps.weight.h;
  const int input_pixel = index % row_size / taps.weight.c;
  const Pixel tap{output % taps.weight.n, static_cast<int>(index / row_size % taps.weight.h),
                  input_pixel - output / taps.weight.n - taps.shift};
  merged[index] = tap.is_inside(taps.weight)
                      ? weight[tap.index(taps.weight) * taps.weight.c + index % taps.weight.c]
                      : T{};
}

__global__ void sum_merged_gradient(MergedTaps taps, const float* merged, float* dweight) {
  await_earlier_kernels();
  const unsigned index = thread_index();
  if (index >= taps.weight.size()) return;
  const Pixel tap = Pixel::at(index / taps.weight.c, taps.weight);
  float sum = 0;
  for (int place = 0; place < taps.merged.n / taps.weight.n; ++place) {
    const int row = (place * taps.weight.n + tap.n) * taps.weight.h + tap.y;
    sum += merged[row * taps.merged.w * taps.merged.c + (place + tap.x + taps.shift) * taps.weight.c +
                  index % taps.weight.c];
  }
  dweight[index] = sum;
}

}  // namespace

std::optional<Convolution> merge_pixels(const Convolution& conv, int factor) {
  constexpr int fast_channels = 64;
  const Window& window = conv.window;
  const bool is_possible = !conv.with_stats && conv.weight.c == conv.x.c && window.stride.w == 1 &&
                           window.dilation.w == 1 && conv.y.w == conv.x.w && conv.x.w % factor == 0;
  const int fewest = std::min(conv.x.c, conv.y.c);
  const bool may_gain = !window.is_pointwise() && window.area() <= 128 && fewest % fast_channels != 0 &&
                        fewest * factor <= 3 * fast_channels && std::max(conv.x.c, conv.y.c) <= 256;
  if (!is_possible || !may_gain) return std::nullopt;
  Convolution merged = conv;
  merged.window.padding.w = ceil_div(window.padding.w, factor);
  merged.window.kernel.w = 2 * merged.window.padding.w + 1;
  for (Shape* image : {&merged.x, &merged.y})
    *image = {image->n, image->h, image->w / factor, image->c * factor};
  merged.weight = {merged.y.c, window.kernel.h, merged.window.kernel.w, merged.x.c};
  return merged;
}

LibraryKernel through_merged_pixels(const Convolution& conv, const Convolution& merged,
                                    const LibraryKernel& kernel) {
  const MergedTaps taps{conv.weight, merged.weight,
                        merged.window.padding.w * (merged.x.c / conv.x.c) - conv.window.padding.w};
  const std::size_t staging = round_up(merged.weight.size() * sizeof(float), buffer_alignment);
  return {staging + kernel.workspace_bytes, [=](const Operands& operands, cudaStream_t stream) {
            Operands inner = operands;
            inner.workspace = static_cast<std::byte*>(operands.workspace) + staging;
            if (conv.direction == Convolution::weight_gradient) {
              inner.result = operands.workspace;
              kernel.launch(inner, stream);
              return launch(sum_merged_gradient, one_thread_each(conv.weight.size()), stream, taps,
                            inner.result, operands.result);
            }
            inner.b = operands.workspace;
            dispatch_type(conv.type, [&]<class T>() {
              launch(merge_weight<T>, one_thread_each(merged.weight.size()), stream, taps, operands.b,
                     inner.b);
            });
            kernel.launch(inner, stream);
          }};
}

}  // namespace gputrain::nn::cuda
