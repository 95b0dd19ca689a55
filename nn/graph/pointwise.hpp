// Formulas that act on one value: activations, dropout and the element-wise losses.
#pragma once

#include <cmath>
#include <cstdint>

#include "nn/core/random.hpp"

namespace gputrain::nn {

enum class Activation : std::uint8_t { relu, gelu, silu, tanh, sigmoid };
enum class LossKind : std::uint8_t { cross_entropy, bce, mse, l1 };

GPUTRAIN_PORTABLE float sigmoid(float x) { return 1 / (1 + expf(-x)); }
GPUTRAIN_PORTABLE float normal_cdf(float x) { return 0.5F * (1 + erff(x * 0.70710678F)); }
GPUTRAIN_PORTABLE float normal_pdf(float x) { return 0.39894228F * expf(-0.5F * x * x); }

// Passes NaN on, unlike fmaxf, so that a diverged run is noticed.
GPUTRAIN_PORTABLE float relu(float x) { return x < 0 ? 0 : x; }

// Max pooling's comparison: the first of equal values wins, and NaN always does.
GPUTRAIN_PORTABLE bool beats(float value, float best) { return value > best || value != value; }

GPUTRAIN_PORTABLE float activate(Activation kind, float x) {
  switch (kind) {
    case Activation::relu:
      return relu(x);
    case Activation::gelu:
      return x * normal_cdf(x);
    case Activation::silu:
      return x * sigmoid(x);
    case Activation::tanh:
      return tanhf(x);
    case Activation::sigmoid:
      break;
  }
  return sigmoid(x);
}

// The others take it from their output, which the next layer keeps anyway.
constexpr bool slope_needs_input(Activation kind) {
  return kind == Activation::gelu || kind == Activation::silu;
}

GPUTRAIN_PORTABLE float slope(Activation kind, float at) {
  switch (kind) {
    case Activation::relu:
      return at > 0 ? 1 : 0;
    case Activation::gelu:
      return normal_cdf(at) + at * normal_pdf(at);
    case Activation::silu:
      return sigmoid(at) * (1 + at * (1 - sigmoid(at)));
    case Activation::tanh:
      return 1 - at * at;
    case Activation::sigmoid:
      break;
  }
  return at * (1 - at);
}

GPUTRAIN_PORTABLE float dropout_factor(RandomKey sample, int layer, int element, float rate) {
  return sample.at(layer).at(element).uniform() < rate ? 0 : 1 / (1 - rate);
}

struct LossTerm {
  float value, slope;
};

GPUTRAIN_PORTABLE LossTerm elementwise_loss(LossKind kind, float output, float target) {
  if (kind == LossKind::bce) {
    return {relu(output) - output * target + log1pf(expf(-fabsf(output))), sigmoid(output) - target};
  }
  const float error = output - target;
  if (kind == LossKind::mse) return {error * error, 2 * error};
  return {fabsf(error), error == 0 ? 0 : copysignf(1, error)};
}

// The weight of one class's log-probability in the cross-entropy.
GPUTRAIN_PORTABLE float smoothed_target(float target, float smoothing, int classes, float class_weight) {
  return class_weight * ((1 - smoothing) * target + smoothing / static_cast<float>(classes));
}

}  // namespace gputrain::nn
