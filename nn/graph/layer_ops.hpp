// The layers' ops that fusion matches on, or that several layers share. Each is followed by the ops that
// compute its gradients, and nn/layers implements them. x is an input, y an output, and dx the gradient of x.
#pragma once

#include "nn/core/window.hpp"
#include "nn/graph/op.hpp"
#include "nn/graph/pointwise_run.hpp"

namespace gputrain::nn {

// A depthwise convolution has one filter for each channel, which sees only that channel.
inline bool is_depthwise(const Shape& input, const Shape& weight) {
  return input.c > 1 && weight.c == 1 && weight.n == input.c;
}

// The number of groups is the input's channels divided by the weight's.
struct Conv {
  static constexpr auto name = "conv";
  Tensor x, weight, y;
  Window window;
  Access access() const { return {{x, weight}, {y}}; }
};
struct ConvInputGrad {
  static constexpr auto name = "conv_input_grad";
  Tensor dy, weight, dx;
  Window window;
  Access access() const { return {{dy, weight}, {dx}}; }
};
struct ConvWeightGrad {
  static constexpr auto name = "conv_weight_grad";
  Tensor x, dy, dweight;
  Window window;
  Access access() const { return {{x, dy}, {dweight}}; }
};

// Each pixel of y is one row of the product. That is a whole sample, or one position of a sequence. The bias
// may be absent. `fp8` lets a GPU round the operands to fp8.
struct Linear {
  static constexpr auto name = "linear";
  Tensor x, weight, bias, y;
  bool fp8 = false;
  Access access() const { return {{x, weight, bias}, {y}}; }
};
struct LinearInputGrad {
  static constexpr auto name = "linear_input_grad";
  Tensor dy, weight, dx;
  bool fp8 = false;
  Tensor addend;  // Only fusion for a GPU sets this.
  Access access() const { return {{dy, weight, addend}, {dx}}; }
};
struct LinearWeightGrad {
  static constexpr auto name = "linear_weight_grad";
  Tensor x, dy, dweight;
  bool fp8 = false;
  Tensor addend;  // Only fusion for a GPU sets this.
  Access access() const { return {{x, dy, addend}, {dweight}}; }
};

// Adds one value to each channel.
struct AddBias {
  static constexpr auto name = "add_bias";
  Tensor x, bias, y;
  Access access() const { return {{x, bias}, {y}}; }
};
struct BiasGrad {
  static constexpr auto name = "bias_grad";
  Tensor dy, dbias;
  Tensor forward_output;  // Not read. Fusion finds the matching AddBias by it.
  Access access() const { return {{dy}, {dbias}}; }
};

// In training, `mean` and `variance` receive the batch's statistics times `share`, which is this pass's part
// of the global batch. Their sum over passes and ranks is then a weighted mean. Outside training they are the
// running statistics, and are read.
struct BatchNorm {
  static constexpr auto name = "batch_norm";
  // The rows of `saved`, each with a value for each channel. With the last two, y = x * scale + shift.
  enum SavedRow { saved_mean, saved_inverse_std, saved_scale, saved_shift, saved_rows };

  Tensor x, gamma, beta, mean, variance, saved, y;
  float eps = 0, share = 1;
  bool training = false;
  std::int64_t pixels_of_all_ranks = 0;  // Zero unless the ranks normalise together.

  std::int64_t pixels_measured() const {
    return pixels_of_all_ranks > 0 ? pixels_of_all_ranks : x.shape.pixels();
  }
  Access access() const {
    if (training) return {{x, gamma, beta}, {mean, variance, saved, y}};
    return {{x, gamma, beta, mean, variance}, {saved, y}};
  }
};
struct BatchNormGrad {
  static constexpr auto name = "batch_norm_grad";
  Tensor x, dy, saved, dgamma, dbeta, dx;
  bool training = true;  // False if the statistics were fixed, and so did not depend on x.
  std::int64_t pixels_of_all_ranks = 0;
  Access access() const { return {{x, dy, saved}, {dgamma, dbeta, dx}}; }
};

// Normalises each pixel over its channels. `stats` holds each pixel's mean and inverse standard deviation.
// An RMS norm takes the mean to be zero, and has no bias.
struct LayerNorm {
  static constexpr auto name = "layer_norm";
  Tensor x, weight, bias, stats, y;
  float eps = 0;
  bool is_rms = false;
  Access access() const { return {{x, weight, bias}, {stats, y}}; }
};
// dweight and dbias may be absent.
struct LayerNormGrad {
  static constexpr auto name = "layer_norm_grad";
  LayerNorm forward;
  Tensor dy, dweight, dbias, dx;
  Access access() const { return {{forward.x, forward.weight, forward.stats, dy}, {dweight, dbias, dx}}; }
};

struct Activation {
  static constexpr auto name = "activation";
  Tensor x, y;
  ActivationKind kind;
  Access access() const { return {{x}, {y}}; }
};
struct ActivationGrad {
  static constexpr auto name = "activation_grad";
  Tensor saved;  // The activation's input or output, as derivative_needs_input says.
  Tensor dy, dx;
  ActivationKind kind;
  Access access() const { return {{saved, dy}, {dx}}; }
};

// `keys` has a RandomKey for each sample, and may be absent if no step is random.
struct Pointwise {
  static constexpr auto name = "pointwise";
  Tensor x, keys, y;
  PointwiseRun run;
  Access access() const { return {{x, keys}, {y}}; }
};
struct PointwiseGrad {
  static constexpr auto name = "pointwise_grad";
  Pointwise forward;
  Tensor dy, dx;
  Access access() const {
    return {{forward.run.is_nonlinear() ? forward.x : Tensor{}, forward.keys, dy}, {dx}};
  }
};

// The gated linear unit: y is run(first half of x's channels) times the second half. If `largest` is present,
// a GPU raises it to the largest magnitude of the result, as FindLargest would.
struct Glu {
  static constexpr auto name = "glu";
  Tensor x, y;
  PointwiseRun run;
  Tensor largest;
  Access access() const { return {{x}, {y, largest}}; }
};
struct GluGrad {
  static constexpr auto name = "glu_grad";
  Tensor x, dy, dx;
  PointwiseRun run;
  Tensor largest;
  Access access() const { return {{x, dy}, {dx, largest}}; }
};

// Multiplies each channel by a learnt value.
struct ScaleChannels {
  static constexpr auto name = "scale_channels";
  Tensor x, scale, y;
  Access access() const { return {{x, scale}, {y}}; }
};
struct ScaleChannelsGrad {
  static constexpr auto name = "scale_channels_grad";
  ScaleChannels forward;
  Tensor dy, dscale, dx;
  Access access() const { return {{forward.x, forward.scale, dy}, {dscale, dx}}; }
};

// Copies `count` channels of x, from `first` on, to the start of each pixel of y. The rest of y becomes zero,
// including any pixels beyond those of x.
struct SliceChannels {
  static constexpr auto name = "slice_channels";
  Tensor x, y;
  int first = 0, count = 0;
  bool is_of_weight = false;  // Whether x is a weight or a weight's gradient.
  Access access() const { return {{x}, {y}}; }
};

// y may be the same tensor as a or b.
struct Add {
  static constexpr auto name = "add";
  Tensor a, b, y;
  Access access() const { return {{a, b}, {y}}; }
};

// `argmax` holds the position of each maximum within its window, counted row by row.
struct MaxPool {
  static constexpr auto name = "max_pool";
  Tensor x, argmax, y;
  Window window;
  Access access() const { return {{x}, {argmax, y}}; }
};
struct MaxPoolGrad {
  static constexpr auto name = "max_pool_grad";
  Tensor dy, argmax, dx;
  Window window;
  Access access() const { return {{dy, argmax}, {dx}}; }
};

// Padding counts as zeros, so every window has the same divisor.
struct AvgPool {
  static constexpr auto name = "avg_pool";
  Tensor x, y;
  Window window;
  Access access() const { return {{x}, {y}}; }
};
struct AvgPoolGrad {
  static constexpr auto name = "avg_pool_grad";
  Tensor dy, dx;
  Window window;
  Access access() const { return {{dy}, {dx}}; }
};

// Transposes each sample as a matrix with `rows` rows, which converts between NHWC and PyTorch's order.
struct Transpose {
  static constexpr auto name = "transpose";
  Tensor x, y;
  int rows = 1;
  Access access() const { return {{x}, {y}}; }
};

}  // namespace gputrain::nn
