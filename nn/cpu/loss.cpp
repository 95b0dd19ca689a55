// The CPU kernel of the losses.
#include <algorithm>

#include "nn/cpu/kernel.hpp"
#include "nn/graph/dice.hpp"
#include "nn/graph/sample_loss.hpp"

namespace gputrain::nn::cpu {
namespace {

struct LossSums {
  double loss = 0, weight = 0;
};

// This function and the next handle one pixel, and leave its unscaled gradient in `gradient`.
LossSums cross_entropy(const Loss& op, const Context& ctx, std::int64_t pixel, float* gradient) {
  const int classes = op.classes();
  const bool has_labels = op.targets.type == DType::i32;
  const int label = has_labels ? ctx.data<int>(op.targets)[pixel] : 0;
  if (has_labels ? label == ignored_label : std::isnan(ctx.data(op.targets)[pixel * classes])) return {};
  const float* logits = ctx.data(op.output) + pixel * op.output.shape.c;
  const auto weight_of = [weights = ctx.data(op.class_weights)](int c) {
    return weights != nullptr ? weights[c] : 1;
  };
  const auto target_of = [&](int c) {
    const float target =
        has_labels ? static_cast<float>(c == label) : ctx.data(op.targets)[pixel * classes + c];
    return smoothed_target(target, op.smoothing, classes, weight_of(c));
  };

  const float largest = *std::max_element(logits, logits + classes);
  // A sum in f32 would lose the small terms of a whole vocabulary, so it is taken in blocks.
  constexpr int block = 1024;
  float exp_sum = 0;
  float target_sum = 0;
  for (int first = 0; first < classes; first += block) {
    float exp_part = 0;
    float target_part = 0;
    for (int c = first; c < std::min(first + block, classes); ++c) {
      exp_part += std::exp(logits[c] - largest);
      target_part += target_of(c);
    }
    exp_sum += exp_part;
    target_sum += target_part;
  }
  const float log_sum = std::log(exp_sum);
  LossSums sums{0, has_labels ? weight_of(label) : 1};
  for (int c = 0; c < classes; ++c) {
    const float log_probability = logits[c] - largest - log_sum;
    sums.loss -= target_of(c) * log_probability;
    gradient[c] = target_sum * std::exp(log_probability) - target_of(c);
  }
  return sums;
}

LossSums elementwise(const Loss& op, const Context& ctx, std::int64_t pixel, float* gradient) {
  const int channels = op.output.shape.c;
  LossSums sums;
  for (int c = 0; c < channels; ++c) {
    const float target = ctx.data(op.targets)[pixel * channels + c];
    if (std::isnan(target)) continue;
    const LossTerm term = elementwise_loss(op.kind, ctx.data(op.output)[pixel * channels + c], target,
                                           op.class_weights ? ctx.data(op.class_weights)[c] : 1);
    ++sums.weight;
    sums.loss += term.value;
    gradient[c] = term.gradient;
  }
  return sums;
}

void loss(const Loss& op, const Context& ctx) {
  const Shape& shape = op.output.shape;
  const float scale = op.factor * ctx.data<OptimizerState>(op.state)->loss_scale;
  std::vector<LossSums> by_pixel(shape.pixels());
  ctx.threads->split(shape.pixels(), 16L * shape.c, [&](std::int64_t begin, std::int64_t end, int /*part*/) {
    std::vector<float> gradient(shape.c);
    for (std::int64_t pixel = begin; pixel < end; ++pixel) {
      std::ranges::fill(gradient, 0);
      if (ctx.data(op.row_mask)[pixel / shape.h / shape.w] != 0) {
        by_pixel[pixel] = op.kind == LossKind::cross_entropy ? cross_entropy(op, ctx, pixel, gradient.data())
                                                             : elementwise(op, ctx, pixel, gradient.data());
      }
      if (!op.doutput) continue;
      for (int c = 0; c < shape.c; ++c) ctx.data(op.doutput)[pixel * shape.c + c] = gradient[c] * scale;
    }
  });
  LossSums total;
  for (const LossSums& sums : by_pixel) total = {total.loss + sums.loss, total.weight + sums.weight};
  *ctx.data<LossTotals>(op.totals) = {static_cast<float>(total.loss * op.factor),
                                      static_cast<float>(total.weight * op.factor)};
}

template <class Stage, class Body>
void run_stages(const Body& op, const Context& ctx) {
  Stage::run_all(op, ctx,
                 [&](std::int64_t items, const Stage& stage) { ctx.parallel_for(items, 64, stage); });
}

const Registration loss_kernels([] {
  register_kernel(loss);
  register_kernel(run_stages<DiceStage<float>, AddDice>);
  register_kernel(run_stages<SampleLossStage<float>, ReduceSampleLosses>);
});

}  // namespace
}  // namespace gputrain::nn::cpu
