// The soft Dice loss, which is added to the cross-entropy of a map. Both back ends compile its stages.
#pragma once

#include "nn/graph/step_ops.hpp"

namespace gputrain::nn {

// Adds to the totals and the gradient that `loss` has written. A sample's term is one minus the mean over the
// classes of (2 overlap + eps) / (predicted + labelled + eps), as in MONAI. It has the weight of the sample's
// pixels, so that the division by the total weight holds for any split of the batch.
struct AddDice {
  static constexpr auto name = "add_dice";
  static constexpr int pixels_per_part = 256;
  Loss loss;
  Tensor normalizers;  // For each pixel, the logarithm of the softmax's denominator.
  Tensor parts, sums;  // DiceSums for each class, of each part of a sample and of each sample.
  Access access() const {
    return {
        {loss.output, loss.targets, loss.row_mask, loss.class_weights, loss.state, loss.totals, loss.doutput},
        {loss.totals, loss.doutput, normalizers, parts, sums}};
  }
};

struct DiceSums {
  static constexpr float eps = 1e-5F;
  float overlap, predicted, labelled;

  GPUTRAIN_PORTABLE float denominator() const { return predicted + labelled + eps; }
  GPUTRAIN_PORTABLE float dice() const { return (2 * overlap + eps) / denominator(); }
};

// T is the type of the activations.
template <class T>
struct DiceStage {
  enum Kind { normalize, sum_part, sum_sample, add_gradient, add_total };

  Kind kind;
  const T* output;
  const int* labels;  // If this is null, the targets are probabilities.
  const float *targets, *row_mask, *class_weights;
  const OptimizerState* state;
  LossTotals* totals;
  T* doutput;
  float* normalizers;
  DiceSums *parts, *sums;
  Shape shape;
  int parts_per_sample;
  float factor;

  // Calls run(items, stage) for each stage in turn.
  template <class Addresses, class Run>
  static void run_all(const AddDice& op, const Addresses& at, Run run) {
    const Loss& loss = op.loss;
    const Shape& shape = loss.output.shape;
    const auto stage = [&](Kind kind) {
      return DiceStage{kind,
                       at.template data<T>(loss.output),
                       loss.targets.type == DType::i32 ? at.template data<int>(loss.targets) : nullptr,
                       at.data(loss.targets),
                       at.data(loss.row_mask),
                       at.data(loss.class_weights),
                       at.template data<OptimizerState>(loss.state),
                       at.template data<LossTotals>(loss.totals),
                       at.template data<T>(loss.doutput),
                       at.data(op.normalizers),
                       at.template data<DiceSums>(op.parts),
                       at.template data<DiceSums>(op.sums),
                       shape,
                       op.parts.shape.h,
                       loss.factor};
    };
    run(shape.pixels(), stage(normalize));
    run(op.parts.shape.pixels(), stage(sum_part));
    run(op.sums.shape.pixels(), stage(sum_sample));
    if (loss.doutput) run(shape.pixels(), stage(add_gradient));
    run(1, stage(add_total));
  }

  GPUTRAIN_PORTABLE void operator()(std::int64_t item) const {
    if (kind == normalize) normalizers[item] = normalizer_of(item);
    if (kind == sum_part) parts[item] = sums_of_part(item / shape.c, static_cast<int>(item % shape.c));
    if (kind == sum_sample) sums[item] = sums_of_sample(item / shape.c, static_cast<int>(item % shape.c));
    if (kind == add_gradient && counts(item)) add_gradient_at(item);
    if (kind == add_total) totals->loss += factor * weighted_loss();
  }

  GPUTRAIN_PORTABLE std::int64_t area() const { return std::int64_t{shape.h} * shape.w; }
  GPUTRAIN_PORTABLE float logit(std::int64_t pixel, int c) const {
    return static_cast<float>(output[pixel * shape.c + c]);
  }
  GPUTRAIN_PORTABLE float probability(std::int64_t pixel, int c) const {
    return expf(logit(pixel, c) - normalizers[pixel]);
  }
  GPUTRAIN_PORTABLE float target(std::int64_t pixel, int c) const {
    return labels != nullptr ? static_cast<float>(labels[pixel] == c) : targets[pixel * shape.c + c];
  }
  // The comparison is false for NaN, which marks ignored probabilities.
  GPUTRAIN_PORTABLE bool counts(std::int64_t pixel) const {
    return row_mask[pixel / area()] != 0 &&
           (labels != nullptr ? labels[pixel] != ignored_label : target(pixel, 0) >= 0);
  }

  GPUTRAIN_PORTABLE float normalizer_of(std::int64_t pixel) const {
    float largest = logit(pixel, 0);
    for (int c = 1; c < shape.c; ++c) largest = fmaxf(largest, logit(pixel, c));
    float sum = 0;
    for (int c = 0; c < shape.c; ++c) sum += expf(logit(pixel, c) - largest);
    return largest + logf(sum);
  }

  GPUTRAIN_PORTABLE DiceSums sums_of_part(std::int64_t part, int c) const {
    const std::int64_t start = part / parts_per_sample * area();
    DiceSums result{};
    for (std::int64_t pixel = start + part % parts_per_sample; pixel < start + area();
         pixel += parts_per_sample) {
      if (!counts(pixel)) continue;
      const float p = probability(pixel, c);
      result = {result.overlap + p * target(pixel, c), result.predicted + p,
                result.labelled + target(pixel, c)};
    }
    return result;
  }

  GPUTRAIN_PORTABLE DiceSums sums_of_sample(std::int64_t row, int c) const {
    DiceSums result{};
    for (int i = 0; i < parts_per_sample; ++i) {
      const DiceSums& part = parts[(row * parts_per_sample + i) * shape.c + c];
      result = {result.overlap + part.overlap, result.predicted + part.predicted,
                result.labelled + part.labelled};
    }
    return result;
  }

  // Returns the weight of each class's term in a sample.
  GPUTRAIN_PORTABLE float weight_in(std::int64_t row) const {
    float weight = 0;
    for (int c = 0; c < shape.c; ++c)
      weight += sums[row * shape.c + c].labelled *
                (class_weights != nullptr && labels != nullptr ? class_weights[c] : 1);
    return weight / static_cast<float>(shape.c);
  }

  GPUTRAIN_PORTABLE float weighted_loss() const {
    float loss = 0;
    for (std::int64_t row = 0; row < shape.n; ++row) {
      float shortfall = 0;
      for (int c = 0; c < shape.c; ++c) shortfall += 1 - sums[row * shape.c + c].dice();
      loss += weight_in(row) * shortfall;
    }
    return loss;
  }

  // Returns the derivative of a class's term by the pixel's probability of that class.
  GPUTRAIN_PORTABLE float slope(std::int64_t pixel, int c) const {
    const DiceSums& of_class = sums[pixel / area() * shape.c + c];
    return (of_class.dice() - 2 * target(pixel, c)) / of_class.denominator();
  }

  GPUTRAIN_PORTABLE void add_gradient_at(std::int64_t pixel) const {
    const float scale = factor * state->loss_scale * weight_in(pixel / area());
    float mean_slope = 0;
    for (int c = 0; c < shape.c; ++c) mean_slope += probability(pixel, c) * slope(pixel, c);
    for (int c = 0; c < shape.c; ++c) {
      T& gradient = doutput[pixel * shape.c + c];
      gradient = static_cast<T>(static_cast<float>(gradient) +
                                scale * probability(pixel, c) * (slope(pixel, c) - mean_slope));
    }
  }
};

}  // namespace gputrain::nn
