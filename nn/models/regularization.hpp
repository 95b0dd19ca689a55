// The options that timm's families share.
#pragma once

#include "nn/layers/layers.hpp"

namespace gputrain::nn {

struct Regularization {
  float drop_rate = 0;       // Of the dropout before the last layer.
  float drop_path_rate = 0;  // Stochastic depth, which rises from 0 in the first block towards this rate.

  static Regularization read(LayerOptions& options) {
    options.allow({"drop_rate", "drop_path_rate"});
    const float drop_rate = options.number("drop_rate", rate_range, 0);
    return {drop_rate, options.number("drop_path_rate", rate_range, 0)};
  }

  Value drop(Builder& builder, const Value& x) const {
    return drop_rate > 0 ? builder.apply("drop", dropout(drop_rate), x) : x;
  }

  // `depth` says how deep the block lies, from 0 to 1.
  Value drop_branch(Builder& builder, const Value& x, double depth) const {
    const auto rate = static_cast<float>(drop_path_rate * depth);
    return drop_path_rate > 0 ? builder.apply("drop_path", drop_path(rate), x) : x;
  }
};

}  // namespace gputrain::nn
