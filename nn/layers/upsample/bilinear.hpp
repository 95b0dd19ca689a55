// The formula of bilinear upsampling and of its gradient, which both back ends compile.
#pragma once

#include <cmath>

#include "nn/graph/op.hpp"

namespace gputrain::nn {

// Each pixel of `to` is a weighted sum of pixels of `from`. The gradient goes from the large image to the
// small one, with the same weights.
struct Bilinear {
  Shape from, to;
  int factor;
  bool is_gradient;

  static Bilinear of(const CustomOp& op) {
    return {op["x"].shape, op["y"].shape, op.attribute<int>("factor"), op.attribute<bool>("is_gradient")};
  }

  // Calls visit(pixel of `from`, weight) for each pixel that contributes to that pixel of `to`.
  template <class Visit>
  GPUTRAIN_PORTABLE void for_each_tap(std::int64_t pixel, Visit visit) const {
    const std::int64_t sample = pixel / (std::int64_t{to.h} * to.w);
    const auto within = static_cast<int>(pixel - sample * to.h * to.w);
    const int y = within / to.w;
    const int x = within % to.w;
    for (int row = first_tap(y); row < end_of_taps(y, from.h); ++row) {
      const float row_weight = is_gradient ? weight(row, y, to.h) : weight(y, row, from.h);
      for (int column = first_tap(x); row_weight > 0 && column < end_of_taps(x, from.w); ++column) {
        const float column_weight = is_gradient ? weight(column, x, to.w) : weight(x, column, from.w);
        if (column_weight > 0) visit((sample * from.h + row) * from.w + column, row_weight * column_weight);
      }
    }
  }

  GPUTRAIN_PORTABLE int first_tap(int index) const {
    const int first = is_gradient ? (index - 1) * factor : index / factor - 1;
    return first < 0 ? 0 : first;
  }
  GPUTRAIN_PORTABLE int end_of_taps(int index, int length) const {
    const int end = is_gradient ? (index + 2) * factor : index / factor + 2;
    return end > length ? length : end;
  }

  // The pixels' centres are aligned, as with PyTorch's align_corners=False.
  GPUTRAIN_PORTABLE float weight(int in_large, int in_small, int small_length) const {
    const float centre = (static_cast<float>(in_large) + 0.5F) / static_cast<float>(factor) - 0.5F;
    return 1 - fabsf(fminf(fmaxf(centre, 0), static_cast<float>(small_length - 1)) -
                     static_cast<float>(in_small));
  }
};

}  // namespace gputrain::nn
