// The ops that hand a step's output to the host program, and take its gradient back. The host's tensors are
// f32, in PyTorch's order, and in the targets' own units: `normalization` is theirs, if they have one.
#pragma once

#include "nn/core/tensor.hpp"

namespace gputrain::nn {

// Ends one part of a program. Backend::resume runs the next.
struct Pause {
  Access access() const { return {}; }
};

struct GiveOutput {
  Tensor output, normalization, planar;
  Access access() const { return {{output, normalization}, {planar}}; }
};

// In place of a Loss. The gradient is that of a mean over this rank's rows, which are `share` of the batch.
struct TakeGradient {
  Tensor planar, normalization, state, totals, doutput;
  float share = 1;
  Access access() const { return {{planar, normalization, state}, {totals, doutput}}; }
};

// One value of an NHWC tensor, as the host sees it.
struct HostValue {
  GPUTRAIN_PORTABLE HostValue(const Shape& shape, std::int64_t index, const float* normalization) {
    const std::int64_t channel = index % shape.c;
    const std::int64_t within = index % shape.sample_size();
    planar_index = index - within + channel * shape.h * shape.w + within / shape.c;
    if (normalization == nullptr) return;
    scale = normalization[channel];
    shift = normalization[shape.c + channel];
  }

  std::int64_t planar_index;
  float scale = 1, shift = 0;  // from the host's units to the model's
};

}  // namespace gputrain::nn
