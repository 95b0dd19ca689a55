#include "nn/cpu/depthwise.hpp"

#include <algorithm>

namespace gputrain::nn::cpu {
namespace {

// The offsets of an input pixel, of the weights that multiply it, and of the output pixel that gets the
// product. The weights have their channels last.
struct Tap {
  std::int64_t input, weight, output;
  int thread;
};

// Each thread gets whole samples, so that no two threads write the same input gradient.
template <class Visit>
void for_each_tap(const Context& ctx, const Shape& input, const Shape& output, const Window& window,
                  Visit visit) {
  ctx.threads->split(
      output.n, output.sample_size() * window.area(), [&](std::int64_t begin, std::int64_t end, int thread) {
        for (std::int64_t row = begin * output.h; row < end * output.h; ++row) {
          for (int tap = 0; tap < window.area(); ++tap) {
            const int y = static_cast<int>(row % output.h) * window.stride.h - window.padding.h +
                          tap / window.kernel.w * window.dilation.h;
            if (y < 0 || y >= input.h) continue;
            const std::int64_t input_row = row / output.h * input.h + y;
            const int left = tap % window.kernel.w * window.dilation.w - window.padding.w;
            for (int column = 0, x = left; column < output.w && x < input.w; ++column, x += window.stride.w) {
              if (x >= 0)
                visit(Tap{(input_row * input.w + x) * input.c, std::int64_t{tap} * input.c,
                          (row * output.w + column) * input.c, thread});
            }
          }
        }
      });
}

// Returns where value i of a weight lies if its channels come last.
std::int64_t channels_last_index(std::int64_t i, const Shape& weight) {
  return i % weight.sample_size() * weight.n + i / weight.sample_size();
}

std::vector<float> with_channels_last(const Tensor& weight, const Context& ctx) {
  std::vector<float> moved(weight.size());
  for (std::int64_t i = 0; i < weight.size(); ++i)
    moved[channels_last_index(i, weight.shape)] = ctx.data(weight)[i];
  return moved;
}

inline void add_products(const float* a, const float* b, int count, float* __restrict sums) {
  for (int i = 0; i < count; ++i) sums[i] += a[i] * b[i];
}

}  // namespace

void depthwise(const Conv& op, const Context& ctx) {
  const std::vector<float> weight = with_channels_last(op.weight, ctx);
  std::fill_n(ctx.data(op.y), op.y.size(), 0);
  for_each_tap(ctx, op.x.shape, op.y.shape, op.window,
               [&, x = ctx.data(op.x), y = ctx.data(op.y)](const Tap& tap) {
                 add_products(x + tap.input, &weight[tap.weight], op.x.shape.c, y + tap.output);
               });
}

void depthwise(const ConvInputGrad& op, const Context& ctx) {
  const std::vector<float> weight = with_channels_last(op.weight, ctx);
  std::fill_n(ctx.data(op.dx), op.dx.size(), 0);
  for_each_tap(ctx, op.dx.shape, op.dy.shape, op.window,
               [&, dy = ctx.data(op.dy), dx = ctx.data(op.dx)](const Tap& tap) {
                 add_products(dy + tap.output, &weight[tap.weight], op.dx.shape.c, dx + tap.input);
               });
}

// Each thread sums into a gradient of its own, and those are then added in order.
void depthwise(const ConvWeightGrad& op, const Context& ctx) {
  std::vector by_thread(ctx.threads->count(), std::vector<float>(op.dweight.size()));
  for_each_tap(
      ctx, op.x.shape, op.dy.shape, op.window, [&, x = ctx.data(op.x), dy = ctx.data(op.dy)](const Tap& tap) {
        add_products(x + tap.input, dy + tap.output, op.x.shape.c, &by_thread[tap.thread][tap.weight]);
      });
  ctx.fill(op.dweight, [&](std::int64_t i) {
    float sum = 0;
    for (const std::vector<float>& sums : by_thread) sum += sums[channels_last_index(i, op.dweight.shape)];
    return sum;
  });
}

}  // namespace gputrain::nn::cpu
