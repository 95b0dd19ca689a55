// Losses, and the tallies of a validation.
#include <algorithm>
#include <numeric>

#include "nn/cpu/kernels.hpp"

namespace gputrain::nn::cpu {
namespace {

struct Sums {
  double loss = 0, weight = 0;
};

// Each of these handles one pixel, and leaves the unscaled gradient in `slopes`.
Sums cross_entropy(const Loss& op, const Context& at, std::int64_t pixel, float* slopes) {
  const int classes = op.output.shape.c;
  const bool has_labels = op.targets.type == DType::i32;
  const int label = has_labels ? at.of<int>(op.targets)[pixel] : 0;
  if (label == ignored_label) return {};
  const float* logits = at.of(op.output) + pixel * classes;
  const auto weight_of = [weights = at.of(op.class_weights)](int c) {
    return weights != nullptr ? weights[c] : 1;
  };
  const auto target_of = [&](int c) {
    const float target = has_labels ? static_cast<float>(c == label) : at.of(op.targets)[pixel * classes + c];
    return smoothed_target(target, op.smoothing, classes, weight_of(c));
  };

  const float largest = *std::max_element(logits, logits + classes);
  float exponentials = 0;
  float mass = 0;
  for (int c = 0; c < classes; ++c) {
    exponentials += std::exp(logits[c] - largest);
    mass += target_of(c);
  }
  const float log_sum = std::log(exponentials);
  Sums sums{0, has_labels ? weight_of(label) : 1};
  for (int c = 0; c < classes; ++c) {
    const float log_probability = logits[c] - largest - log_sum;
    sums.loss -= target_of(c) * log_probability;
    slopes[c] = mass * std::exp(log_probability) - target_of(c);
  }
  return sums;
}

Sums elementwise(const Loss& op, const Context& at, std::int64_t pixel, float* slopes) {
  const int channels = op.output.shape.c;
  Sums sums{0, static_cast<double>(channels)};
  for (int c = 0; c < channels; ++c) {
    const LossTerm term = elementwise_loss(op.kind, at.of(op.output)[pixel * channels + c],
                                           at.of(op.targets)[pixel * channels + c]);
    sums.loss += term.value;
    slopes[c] = term.slope;
  }
  return sums;
}

bool is_present(const Context& at, const Tensor& present, const Shape& shape, std::int64_t pixel) {
  return at.of(present)[pixel / shape.h / shape.w] != 0;
}

}  // namespace

void run(const Loss& op, const Context& at) {
  const Shape& shape = op.output.shape;
  const float scale = op.factor * at.of<OptimizerState>(op.state)->loss_scale;
  std::vector<float> slopes(shape.c);
  Sums total;
  for (std::int64_t pixel = 0; pixel < shape.pixels(); ++pixel) {
    std::ranges::fill(slopes, 0);
    if (is_present(at, op.present, shape, pixel)) {
      const Sums sums =
          (op.kind == LossKind::cross_entropy ? cross_entropy : elementwise)(op, at, pixel, slopes.data());
      total = {total.loss + sums.loss, total.weight + sums.weight};
    }
    if (op.doutput)
      std::ranges::transform(slopes, at.of(op.doutput) + pixel * shape.c, [=](float s) { return s * scale; });
  }
  *at.of<LossTotals>(op.totals) = {static_cast<float>(total.loss * op.factor),
                                   static_cast<float>(total.weight * op.factor)};
}

void run(const Tally& op, const Context& at) {
  const Shape& shape = op.output.shape;
  auto* tallies = at.of<double>(op.tallies);
  tallies[Tally::loss] += at.of<LossTotals>(op.totals)->loss;
  tallies[Tally::weight] += at.of<LossTotals>(op.totals)->weight;
  tallies[Tally::samples] += std::accumulate(at.of(op.present), at.of(op.present) + shape.n, 0.0);

  const auto count = [&](int target, int guess) {
    tallies[Tally::per_class + 2 * target] += 1;
    tallies[Tally::per_class + 2 * target + 1] += guess == target ? 1 : 0;
  };
  for (std::int64_t pixel = 0; pixel < shape.pixels(); ++pixel) {
    if (!is_present(at, op.present, shape, pixel)) continue;
    const auto channels = [&](const Tensor& tensor) { return at.of(tensor) + pixel * shape.c; };
    const auto largest = [&](const float* row) {
      return static_cast<int>(std::max_element(row, row + shape.c) - row);
    };
    if (op.kind == LossKind::cross_entropy) {
      count(op.targets.type == DType::i32 ? at.of<int>(op.targets)[pixel] : largest(channels(op.targets)),
            largest(channels(op.output)));
    } else if (op.kind == LossKind::bce) {
      for (int c = 0; c < shape.c; ++c)
        count(channels(op.targets)[c] > 0.5F ? 1 : 0, channels(op.output)[c] > 0 ? 1 : 0);
    }
  }
}

}  // namespace gputrain::nn::cpu
