// The loop that the pooling and upsampling kernels share.
#pragma once

#include <algorithm>

#include "nn/core/window.hpp"
#include "nn/cpu/kernel.hpp"

namespace gputrain::nn::cpu {

// Slides a window over `large`, with one position for each pixel of `small`. For each pixel under the window,
// it calls visit(offset in large, offset in small, position in the window); the offsets are those of the
// first channel. Each thread gets whole samples, so `visit` may add to either tensor.
template <class Visit>
void for_each_window_pixel(const Context& ctx, const Shape& large, const Shape& small, const Window& window,
                           Visit visit) {
  ctx.parallel_for(small.n, large.sample_size(), [&](std::int64_t sample) {
    for (int pixel = 0; pixel < small.h * small.w; ++pixel) {
      const int top = pixel / small.w * window.stride.h - window.padding.h;
      const int left = pixel % small.w * window.stride.w - window.padding.w;
      for (int y = std::max(top, 0); y < std::min(top + window.kernel.h, large.h); ++y) {
        for (int x = std::max(left, 0); x < std::min(left + window.kernel.w, large.w); ++x) {
          visit(((sample * large.h + y) * large.w + x) * large.c,
                (sample * small.h * small.w + pixel) * small.c, (y - top) * window.kernel.w + x - left);
        }
      }
    }
  });
}

// Sets all of the tensor to `value`, and returns its data.
inline float* filled(const Context& ctx, const Tensor& tensor, float value = 0) {
  std::fill_n(ctx.data(tensor), tensor.size(), value);
  return ctx.data(tensor);
}

}  // namespace gputrain::nn::cpu
