// The geometry of a sliding window, for convolution and pooling.
#pragma once

#include "nn/core/tensor.hpp"

namespace gputrain::nn {

struct Extent {
  int h = 1, w = 1;
  bool operator==(const Extent&) const = default;
};

struct Window {
  Extent kernel;
  Extent stride;
  Extent padding{0, 0};
  Extent dilation;

  static Window square(int kernel, int stride, int padding) {
    return {{kernel, kernel}, {stride, stride}, {padding, padding}, {1, 1}};
  }

  // A side is zero where the window does not fit.
  Shape output(const Shape& input, int channels) const {
    const auto side = [](int size, int taps, int step, int pad, int gap) {
      const int slack = size + 2 * pad - gap * (taps - 1) - 1;
      return slack < 0 ? 0 : slack / step + 1;
    };
    return {input.n, side(input.h, kernel.h, stride.h, padding.h, dilation.h),
            side(input.w, kernel.w, stride.w, padding.w, dilation.w), channels};
  }

  bool is_pointwise() const { return *this == Window{}; }
  bool operator==(const Window&) const = default;
};

}  // namespace gputrain::nn
