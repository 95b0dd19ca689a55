// Pooling and upsampling.
#include <algorithm>
#include <limits>

#include "nn/cpu/kernels.hpp"

namespace gputrain::nn::cpu {
namespace {

// Calls visit(offset in the large image, offset in the small one, place in the window) for every pair of
// pixels that a window links. Threads get whole samples.
template <class Visit>
void for_each_link(const Context& at, const Shape& large, const Shape& small, const Window& window,
                   Visit visit) {
  at.threads->for_each(small.n, large.sample_size(), [&](std::int64_t sample) {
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

float* filled(const Context& at, const Tensor& tensor, float value) {
  std::fill_n(at.of(tensor), tensor.size(), value);
  return at.of(tensor);
}

}  // namespace

void run(const MaxPool& op, const Context& at) {
  const float* x = at.of(op.x);
  float* y = filled(at, op.y, -std::numeric_limits<float>::infinity());
  auto* winners = at.of<int>(op.winners);
  for_each_link(at, op.x.shape, op.y.shape, op.window,
                [=, channels = op.x.shape.c](std::int64_t from, std::int64_t to, int place) {
                  for (int c = 0; c < channels; ++c) {
                    const bool wins = beats(x[from + c], y[to + c]);
                    y[to + c] = wins ? x[from + c] : y[to + c];
                    winners[to + c] = wins ? place : winners[to + c];
                  }
                });
}

void run(const MaxPoolGrad& op, const Context& at) {
  const float* dy = at.of(op.dy);
  float* dx = filled(at, op.dx, 0);
  const auto* winners = at.of<int>(op.winners);
  for_each_link(at, op.dx.shape, op.dy.shape, op.window, [&](std::int64_t to, std::int64_t from, int place) {
    for (int c = 0; c < op.dx.shape.c; ++c)
      dx[to + c] += dy[from + c] * static_cast<float>(winners[from + c] == place);
  });
}

void run(const WindowGather& op, const Context& at) {
  const float* x = at.of(op.x);
  float* y = filled(at, op.y, 0);
  for_each_link(at, op.x.shape, op.y.shape, op.window,
                [&](std::int64_t from, std::int64_t to, int /*place*/) {
                  for (int c = 0; c < op.x.shape.c; ++c) y[to + c] += x[from + c] * op.factor;
                });
}

void run(const WindowScatter& op, const Context& at) {
  const float* x = at.of(op.x);
  float* y = filled(at, op.y, 0);
  for_each_link(at, op.y.shape, op.x.shape, op.window,
                [&](std::int64_t to, std::int64_t from, int /*place*/) {
                  for (int c = 0; c < op.x.shape.c; ++c) y[to + c] += x[from + c] * op.factor;
                });
}

}  // namespace gputrain::nn::cpu
