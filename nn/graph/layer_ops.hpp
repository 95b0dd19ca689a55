// The ops that layers are made of, each followed by the ops that compute its gradients.
#pragma once

#include "nn/core/tensor.hpp"
#include "nn/core/window.hpp"
#include "nn/graph/pointwise.hpp"

namespace gputrain::nn {

// The number of groups is the input's channels over the weight's.
struct Conv {
  Tensor x, weight, y;
  Window window;
  Access access() const { return {{x, weight}, {y}}; }
};
struct ConvInputGrad {
  Tensor dy, weight, dx;
  Window window;
  Access access() const { return {{dy, weight}, {dx}}; }
};
struct ConvWeightGrad {
  Tensor x, dy, dweight;
  Window window;
  Access access() const { return {{x, dy}, {dweight}}; }
};

// Takes each sample of x as one row. The bias is optional.
struct Linear {
  Tensor x, weight, bias, y;
  Access access() const { return {{x, weight, bias}, {y}}; }
};
struct LinearInputGrad {
  Tensor dy, weight, dx;
  Access access() const { return {{dy, weight}, {dx}}; }
};
struct LinearWeightGrad {
  Tensor x, dy, dweight;
  Access access() const { return {{x, dy}, {dweight}}; }
};

struct AddBias {
  Tensor x, bias, y;
  Access access() const { return {{x, bias}, {y}}; }
};
struct BiasGrad {
  Tensor dy, dbias;
  Access access() const { return {{dy}, {dbias}}; }
};

// In training, `mean` and `variance` receive the batch's statistics times `share`, this pass's part of the
// global batch, so that summing over passes and ranks gives their weighted mean. Otherwise they are read.
struct BatchNorm {
  // The rows of `saved`, each with a value per channel: y = x * scale + shift.
  enum SavedRow { saved_mean, saved_inverse_std, saved_scale, saved_shift, saved_rows };

  Tensor x, gamma, beta, mean, variance, saved, y;
  float eps = 0, share = 1;
  bool training = false;
  Access access() const {
    if (training) return {{x, gamma, beta}, {mean, variance, saved, y}};
    return {{x, gamma, beta, mean, variance}, {saved, y}};
  }
};
struct BatchNormGrad {
  Tensor x, dy, saved, dgamma, dbeta, dx;
  bool training = true;  // else the statistics did not depend on x
  Access access() const { return {{x, dy, saved}, {dgamma, dbeta, dx}}; }
};

struct Activate {
  Tensor x, y;
  Activation kind;
  Access access() const { return {{x}, {y}}; }
};
// `at` is the activation's input or output, as slope_needs_input says.
struct ActivateGrad {
  Tensor at, dy, dx;
  Activation kind;
  Access access() const { return {{at, dy}, {dx}}; }
};

// y may be one of the operands.
struct Add {
  Tensor a, b, y;
  Access access() const { return {{a, b}, {y}}; }
};

// `winners` holds each maximum's place in its window.
struct MaxPool {
  Tensor x, winners, y;
  Window window;
  Access access() const { return {{x}, {winners, y}}; }
};
struct MaxPoolGrad {
  Tensor dy, winners, dx;
  Window window;
  Access access() const { return {{dy, winners}, {dx}}; }
};

// Each is the other's gradient. Gathering is average pooling; scattering is nearest-neighbour upsampling.
struct WindowGather {
  Tensor x, y;
  Window window;
  float factor = 1;
  Access access() const { return {{x}, {y}}; }
};
struct WindowScatter {
  Tensor x, y;
  Window window;
  float factor = 1;
  Access access() const { return {{x}, {y}}; }
};

struct Concat {
  Tensor a, b, y;
  Access access() const { return {{a, b}, {y}}; }
};
struct TakeChannels {
  Tensor x, y;
  int first = 0;
  Access access() const { return {{x}, {y}}; }
};

// Of each sample, as a matrix with `rows` rows: converts between NHWC and PyTorch's flattened order.
struct Transpose {
  Tensor x, y;
  int rows = 1;
  Access access() const { return {{x}, {y}}; }
};

// Its own gradient: the mask is computed again from each row's RandomKey.
struct Dropout {
  Tensor x, keys, y;
  float rate = 0;
  int layer = 0;
  Access access() const { return {{x, keys}, {y}}; }
};

}  // namespace gputrain::nn
