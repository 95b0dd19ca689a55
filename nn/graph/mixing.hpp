// Mixup and CutMix, as in torchvision: one draw for each step says how every row of the batch mixes with the
// row after it.
#pragma once

#include <cmath>

#include "nn/graph/op.hpp"
#include "nn/graph/sampling.hpp"

namespace gputrain::nn {

struct MixDraw {
  float kept = 1;     // The weight of a row's own sample.
  bool cuts = false;  // If set, the box below comes wholly from the neighbour, and the rest not at all.
  int top = 0, bottom = 0, left = 0, right = 0;

  // `value_of` takes 0 for the row's own sample, and 1 for its neighbour. `pixel` counts within a sample.
  template <class ValueOf>
  GPUTRAIN_PORTABLE float mix(unsigned pixel, const Shape& shape, ValueOf value_of) const {
    if (!cuts || shape.h * shape.w == 1) return kept * value_of(0) + (1 - kept) * value_of(1);
    const auto y = static_cast<int>(pixel / shape.w);
    const auto x = static_cast<int>(pixel % shape.w);
    return value_of(y >= top && y < bottom && x >= left && x < right ? 1 : 0);
  }
};

// Returns the logarithm of a draw from Gamma(alpha), by the method of Marsaglia and Tsang. A small alpha
// gives draws that would underflow.
GPUTRAIN_PORTABLE double draw_log_gamma(double alpha, RandomKey key) {
  const double d = alpha + 2.0 / 3;
  for (int attempt = 0;; ++attempt) {
    const auto uniform = [&](int index) { return 1.0 - key.at(attempt).at(index).uniform(); };
    const double normal = sqrt(-2 * log(uniform(0))) * cos(2 * M_PI * uniform(1));
    const double v = pow(1 + normal / sqrt(9 * d), 3.0);
    if (v > 0 && log(uniform(2)) < normal * normal / 2 + d * (1 - v + log(v)))
      return log(d * v) + log(uniform(3)) / alpha;
  }
}

// With both kinds switched on, each takes half of the steps.
GPUTRAIN_PORTABLE MixDraw draw_mix(const Sampling& sampling, std::int64_t step, const Shape& image) {
  const Augmentation& augmentation = sampling.augmentation;
  const RandomKey key = random_key(sampling.seed, RandomUse::mix).at(step);
  const bool cuts = augmentation.cutmix > 0 && (augmentation.mixup == 0 || key.at(0).below(2) == 1);
  const double alpha = cuts ? augmentation.cutmix : augmentation.mixup;
  const double beta_draw = 1 / (1 + exp(draw_log_gamma(alpha, key.at(1)) - draw_log_gamma(alpha, key.at(2))));
  if (!cuts) return {static_cast<float>(beta_draw)};
  const auto edge = [&](int axis, int length, int side) {
    const int at = key.at(3 + axis).below(length) + side * static_cast<int>(sqrt(1 - beta_draw) / 2 * length);
    return at < 0 ? 0 : at > length ? length : at;
  };
  MixDraw draw{1, true, edge(0, image.h, -1), edge(0, image.h, 1), edge(1, image.w, -1), edge(1, image.w, 1)};
  draw.kept -= static_cast<float>((draw.bottom - draw.top) * (draw.right - draw.left)) /
               static_cast<float>(image.h * image.w);
  return draw;
}

// Returns value `index` of a mixed tensor. `rows` has one more row than that tensor.
template <class T>
GPUTRAIN_PORTABLE float mixed_value(const MixDraw& draw, const T* rows, const Shape& shape, std::int64_t row,
                                    unsigned index) {
  return draw.mix(index / shape.c, shape, [&](int next) {
    return static_cast<float>(rows[(row + next) * shape.sample_size() + index]);
  });
}

// Labels become a probability for each class. An ignored label makes them NaN, which the loss skips.
GPUTRAIN_PORTABLE float mixed_value(const MixDraw& draw, const int* labels, const Shape& shape,
                                    std::int64_t row, unsigned index) {
  return draw.mix(index / shape.c, shape, [&](int next) {
    const int label = labels[(row + next) * shape.h * shape.w + index / shape.c];
    return label == ignored_label ? NAN : static_cast<float>(label == static_cast<int>(index % shape.c));
  });
}

// Writes the step's MixDraw.
struct DrawMix {
  static constexpr auto name = "draw_mix";
  Tensor cursor, draw;
  Sampling sampling;
  Shape image;
  Access access() const { return {{cursor}, {draw}}; }
};

// Sets y to the mixed_value of x.
struct MixRows {
  static constexpr auto name = "mix_rows";
  Tensor draw, x, y;
  Access access() const { return {{draw, x}, {y}}; }
};

}  // namespace gputrain::nn
