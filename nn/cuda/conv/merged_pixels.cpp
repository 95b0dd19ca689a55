#include "nn/cuda/conv/merged_pixels.hpp"

#include <algorithm>

namespace gputrain::nn::cuda {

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

}  // namespace gputrain::nn::cuda
