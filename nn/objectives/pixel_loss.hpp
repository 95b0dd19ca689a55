// The CPU kernel of a Loss whose formula takes one pixel at a time.
#pragma once

#include <algorithm>

#include "nn/cpu/kernel.hpp"
#include "nn/objectives/objective.hpp"

namespace gputrain::nn::cpu {

struct LossSums {
  double loss = 0, weight = 0;
};

// `Formula` returns one pixel's sums, and leaves its unscaled gradient in the array that it is given.
template <LossSums (*Formula)(const Loss&, const Context&, std::int64_t pixel, float* gradient)>
void pixel_loss(const Loss& op, const Context& ctx) {
  const Shape& shape = op.output.shape;
  const float scale = op.factor * ctx.data<OptimizerState>(op.state)->loss_scale;
  std::vector<LossSums> by_pixel(shape.pixels());
  ctx.threads->split(shape.pixels(), 16L * shape.c, [&](std::int64_t begin, std::int64_t end, int /*part*/) {
    std::vector<float> gradient(shape.c);
    for (std::int64_t pixel = begin; pixel < end; ++pixel) {
      std::ranges::fill(gradient, 0);
      if (ctx.data(op.row_mask)[pixel / shape.h / shape.w] != 0)
        by_pixel[pixel] = Formula(op, ctx, pixel, gradient.data());
      if (!op.doutput) continue;
      std::ranges::transform(gradient, ctx.data(op.doutput) + pixel * shape.c,
                             [scale](float value) { return value * scale; });
    }
  });
  LossSums total;
  for (const LossSums& sums : by_pixel) total = {total.loss + sums.loss, total.weight + sums.weight};
  *ctx.data<LossTotals>(op.totals) = {static_cast<float>(total.loss * op.factor),
                                      static_cast<float>(total.weight * op.factor)};
}

}  // namespace gputrain::nn::cpu
