// The ops that hand a step's output to the program that embeds gputrain, and take its gradient back. That
// host's tensors are f32, in NCHW order, and in the targets' own units. `normalization` is the targets'
// normalisation, and is absent if they have none.
#pragma once

#include "nn/graph/op.hpp"

namespace gputrain::nn {

// Ends one part of a program. Backend::resume runs the next part.
struct Pause {
  static constexpr auto name = "pause";
  Access access() const { return {}; }
};

struct ExportOutput {
  static constexpr auto name = "export_output";
  Tensor output, normalization, host_output;
  Access access() const { return {{output, normalization}, {host_output}}; }
};

// Takes the place of a Loss. The host's gradient is that of a mean over this rank's rows, and `share` is the
// part of the global batch that those rows make up.
struct ImportGradient {
  static constexpr auto name = "import_gradient";
  Tensor host_gradient, normalization, state, totals, doutput;
  float share = 1;
  Access access() const { return {{host_gradient, normalization, state}, {totals, doutput}}; }
};

// Where one value of an NHWC tensor lies in the host's tensor, and how the two are scaled.
struct HostValue {
  GPUTRAIN_PORTABLE HostValue(const Shape& shape, std::int64_t index, const float* normalization) {
    const std::int64_t channel = index % shape.c;
    const std::int64_t in_sample = index % shape.sample_size();
    nchw_index = index - in_sample + channel * shape.h * shape.w + in_sample / shape.c;
    if (normalization == nullptr) return;
    scale = normalization[channel];
    shift = normalization[shape.c + channel];
  }

  std::int64_t nchw_index;
  float scale = 1, shift = 0;  // The model's value is the host's times `scale`, plus `shift`.
};

}  // namespace gputrain::nn
