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

  static Window square(int kernel, int stride = 1, int padding = 0) {
    return {{kernel, kernel}, {stride, stride}, {padding, padding}, {1, 1}};
  }

  // The height or width of the result is zero if the window does not fit the input.
  Shape output_shape(const Shape& input, int channels) const {
    const auto positions = [](int size, int taps, int step, int pad, int gap) {
      const int slack = size + 2 * pad - gap * (taps - 1) - 1;
      return slack < 0 ? 0 : slack / step + 1;
    };
    return {input.n, positions(input.h, kernel.h, stride.h, padding.h, dilation.h),
            positions(input.w, kernel.w, stride.w, padding.w, dilation.w), channels};
  }

  int area() const { return kernel.h * kernel.w; }
  // Whether the windows lie edge to edge, from the input's corner on.
  bool tiles() const { return stride == kernel && padding == Extent{0, 0}; }
  // Whether this is a 1x1 window without stride or padding.
  bool is_pointwise() const { return *this == Window{}; }
  bool operator==(const Window&) const = default;
};

}  // namespace gputrain::nn
