// Formulas on single values that both back ends and the fused kernels share.
#pragma once

#include <cmath>
#include <cstdint>

#include "nn/core/portable.hpp"

namespace gputrain::nn {

enum class ActivationKind : std::uint8_t { relu, gelu, silu, tanh, sigmoid, gelu_tanh };

GPUTRAIN_PORTABLE float sigmoid(float x) { return 1 / (1 + expf(-x)); }
GPUTRAIN_PORTABLE float normal_cdf(float x) { return 0.5F * (1 + erff(x * 0.70710678F)); }
GPUTRAIN_PORTABLE float normal_pdf(float x) { return 0.39894228F * expf(-0.5F * x * x); }

// Unlike fmaxf, this passes NaN on, so that a diverged run is noticed.
GPUTRAIN_PORTABLE float relu(float x) { return x < 0 ? 0 : x; }

// Max pooling compares with this. As in PyTorch, it keeps the first of equal values, and always takes NaN.
GPUTRAIN_PORTABLE bool is_new_max(float value, float max) { return value > max || value != value; }

// A function's value and its derivative.
struct Sloped {
  float value, slope;

  GPUTRAIN_PORTABLE static Sloped scaled(float x, float factor) { return {x * factor, factor}; }
};

// A fused kernel has time for about 30 instructions a value before arithmetic limits it instead of memory.
// The formulas below therefore use the GPU's approximate instructions, whose error is about 1e-7.
#ifdef __CUDA_ARCH__
// Unlike __expf and __fdividef, these spend no instructions on numbers below 1e-38, which become zero.
GPUTRAIN_PORTABLE float fast_exp(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504F));
  return x;
}
GPUTRAIN_PORTABLE float fast_inverse(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
#else
GPUTRAIN_PORTABLE float fast_exp(float x) { return expf(x); }
GPUTRAIN_PORTABLE float fast_inverse(float x) { return 1 / x; }
#endif

GPUTRAIN_PORTABLE Sloped sloped_sigmoid(float x) {
  const float y = fast_inverse(1 + fast_exp(-x));
  return {y, y - y * y};
}

GPUTRAIN_PORTABLE Sloped sloped_silu(float x) {
  const Sloped gate = sloped_sigmoid(x);
  return {x * gate.value, gate.value + x * gate.slope};
}

GPUTRAIN_PORTABLE Sloped sloped_tanh(float x) {
  const float y = tanhf(x);
  return {y, 1 - y * y};
}

// The normal distribution's tail is formula 26.2.17 of Abramowitz and Stegun, which is within 7.5e-8.
GPUTRAIN_PORTABLE Sloped sloped_gelu(float x) {
  const float pdf = 0.39894228F * fast_exp(-0.5F * x * x);
  const float t = fast_inverse(1 + 0.2316419F * fabsf(x));
  const float tail =
      pdf * t *
      (0.31938153F + t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
  const float cdf = x < 0 ? tail : 1 - tail;
  return {x * cdf, cdf + x * pdf};
}

// This is GELU's approximation by tanh, written with 1 + tanh(u) = 2 * sigmoid(2u).
GPUTRAIN_PORTABLE Sloped sloped_gelu_tanh(float x) {
  constexpr float linear = 1.5957691216F;
  constexpr float cubic = 0.044715F * linear;
  const Sloped gate = sloped_sigmoid(x * (linear + cubic * x * x));
  return {x * gate.value, gate.value + x * gate.slope * (linear + 3 * cubic * x * x)};
}

GPUTRAIN_PORTABLE float activate(ActivationKind kind, float x) {
  switch (kind) {
    case ActivationKind::relu:
      return relu(x);
    case ActivationKind::gelu:
      return x * normal_cdf(x);
    case ActivationKind::silu:
      return x * sigmoid(x);
    case ActivationKind::tanh:
      return tanhf(x);
    case ActivationKind::gelu_tanh:
      return sloped_gelu_tanh(x).value;
    case ActivationKind::sigmoid:
      break;
  }
  return sigmoid(x);
}

// GELU and SiLU need their input. The others use their output, which the next layer keeps anyway.
constexpr bool derivative_needs_input(ActivationKind kind) {
  return kind == ActivationKind::gelu || kind == ActivationKind::gelu_tanh || kind == ActivationKind::silu;
}

// `saved` is the activation's input or output, as derivative_needs_input says.
GPUTRAIN_PORTABLE float derivative(ActivationKind kind, float saved) {
  switch (kind) {
    case ActivationKind::relu:
      return saved > 0 ? 1 : 0;
    case ActivationKind::gelu:
      return normal_cdf(saved) + saved * normal_pdf(saved);
    case ActivationKind::silu:
      return sigmoid(saved) * (1 + saved * (1 - sigmoid(saved)));
    case ActivationKind::tanh:
      return 1 - saved * saved;
    case ActivationKind::gelu_tanh:
      return sloped_gelu_tanh(saved).slope;
    case ActivationKind::sigmoid:
      break;
  }
  return saved * (1 - saved);
}

// Returns the weight of one class's log-probability in the cross-entropy.
GPUTRAIN_PORTABLE float smoothed_target(float target, float smoothing, int classes, float class_weight) {
  return class_weight * ((1 - smoothing) * target + smoothing / static_cast<float>(classes));
}

}  // namespace gputrain::nn
