// What timm's families share.
#pragma once

#include "nn/layers/layers.hpp"
#include "nn/models/builtin.hpp"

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

// A convolution that keeps the size, apart from its stride. It has no bias, since a batch norm follows.
inline Layer padded_conv(int channels, int kernel = 1, int stride = 1, int groups = 1) {
  return conv({channels, Window::square(kernel, stride, kernel / 2), groups, false, Init::by_fan_out});
}

// Adds a classifier for ImageNet that pools over the whole picture. `side` is that of its usual input.
template <class Size>
void register_timm_model(const char* name, int side, Layer (*build)(const Size&, const Regularization&),
                         const Size& size) {
  const auto read = [=](LayerOptions& options) { return build(size, Regularization::read(options)); };
  const HubFormat hub{.library = Library::timm, .type = name, .supported = {{"global_pool", R"(["avg"])"}}};
  model_table().add(name, {read, hub, {1, side, side, 3}, 1000});
}

}  // namespace gputrain::nn
