// A run of pointwise layers that one kernel computes. The backward pass computes the run again from its
// input, so nothing in between is stored.
#pragma once

#include "nn/core/random.hpp"
#include "nn/graph/pointwise.hpp"

namespace gputrain::nn {

struct PointwiseStep {
  // The first six are those of ActivationKind.
  enum Kind : std::uint8_t { relu, gelu, silu, tanh, sigmoid, gelu_tanh, leaky_relu, dropout, drop_path };

  Kind kind = relu;
  float amount = 0;  // The negative slope, or the rate of dropping.
  int stream = 0;    // The random stream of a step that drops values.

  bool is_random() const { return kind == dropout || kind == drop_path; }
};

// Neighbouring channels of one pixel, each with the derivative of its value by the run's input.
template <int Count>
struct SlopedValues {
  float values[Count], slopes[Count];

  // `formula` maps an index below Count and its value to a Sloped.
  template <class Formula>
  GPUTRAIN_PORTABLE void transform(Formula formula) {
    for (int i = 0; i < Count; ++i) {
      const Sloped result = formula(i, values[i]);
      values[i] = result.value;
      slopes[i] *= result.slope;
    }
  }
};

// Where a value lies, as random steps need to know it.
struct ValuePlace {
  RandomKey key;  // That of the value's sample.
  std::uint64_t index_in_sample;
};

struct PointwiseRun {
  static constexpr int max_steps = 6;

  int channels = 0;  // Without padding, so that padding changes no random draw.
  int count = 0;
  PointwiseStep steps[max_steps];

  // Returns whether the derivative depends on the input.
  bool is_nonlinear() const {
    for (int i = 0; i < count; ++i) {
      if (!steps[i].is_random()) return true;
    }
    return false;
  }

  // The steps must not be random.
  template <int Count, class Values>
  GPUTRAIN_PORTABLE SlopedValues<Count> applied_to(const Values& values) const {
    SlopedValues<Count> result{};
    for (int i = 0; i < Count; ++i) result.values[i] = values[i], result.slopes[i] = 1;
    apply(result, [] { return ValuePlace{}; });
    return result;
  }

  // `locate` returns the ValuePlace of the first value. Only random steps call it.
  template <int Count, class Locate>
  GPUTRAIN_PORTABLE void apply(SlopedValues<Count>& x, Locate locate) const {
    for (int s = 0; s < count; ++s) {
      const PointwiseStep step = steps[s];
      const float amount = step.amount;
      if (step.kind == PointwiseStep::silu) {
        x.transform([](int /*i*/, float value) { return sloped_silu(value); });
      } else if (step.kind == PointwiseStep::gelu) {
        x.transform([](int /*i*/, float value) { return sloped_gelu(value); });
      } else if (step.kind == PointwiseStep::gelu_tanh) {
        x.transform([](int /*i*/, float value) { return sloped_gelu_tanh(value); });
      } else if (step.kind == PointwiseStep::relu) {
        x.transform([](int /*i*/, float value) { return Sloped{relu(value), value > 0 ? 1.0F : 0.0F}; });
      } else if (step.kind == PointwiseStep::tanh) {
        x.transform([](int /*i*/, float value) { return sloped_tanh(value); });
      } else if (step.kind == PointwiseStep::sigmoid) {
        x.transform([](int /*i*/, float value) { return sloped_sigmoid(value); });
      } else if (step.kind == PointwiseStep::leaky_relu) {
        x.transform([=](int /*i*/, float value) { return Sloped::scaled(value, value > 0 ? 1 : amount); });
      } else {
        const ValuePlace place = locate();
        const RandomKey key = place.key.at(step.stream);
        const float kept = 1 / (1 - amount);
        if (step.kind == PointwiseStep::drop_path) {
          x.transform([=](int /*i*/, float value) {
            return Sloped::scaled(value, key.uniform() < amount ? 0 : kept);
          });
        } else {
          x.transform([=](int i, float value) {
            return Sloped::scaled(value, key.at(place.index_in_sample + i).uniform() < amount ? 0 : kept);
          });
        }
      }
    }
  }
};

}  // namespace gputrain::nn
