// The ops that the CUDA back end runs: plain ones, and those that fusion puts in place of others.
#pragma once

#include <variant>
#include <vector>

#include "nn/graph/host_ops.hpp"
#include "nn/graph/layer_ops.hpp"
#include "nn/graph/step_ops.hpp"

namespace gputrain::nn::cuda {

// Channels that one thread handles. A ReLU mask has one byte for each such pack.
constexpr int pack_width(std::int64_t channels) { return channels % 8 == 0 ? 8 : 1; }

// A reduction over pixels leaves `partials` of shape {2, 1, blocks, channels}, which a second kernel sums in
// a fixed order. That repeats bit for bit, which atomics would not.

// Sums of x and its square, both measured from the first pixel to avoid cancellation.
struct ChannelMoments {
  Tensor x, partials;
  Access access() const { return {{x}, {partials}}; }
};

// A convolution that leaves those sums itself, measured from zero and in one block.
struct ConvMoments {
  Conv conv;
  Tensor partials;
  Access access() const { return {{conv.x, conv.weight}, {conv.y, partials}}; }
};

// All of a batch norm but its y. There are no partials outside training.
struct FinishNorm {
  BatchNorm norm;
  Tensor partials;
  bool from_zero = false;
  Access access() const {
    if (norm.training)
      return {{partials, norm.x, norm.gamma, norm.beta}, {norm.mean, norm.variance, norm.saved}};
    return {{norm.gamma, norm.beta, norm.mean, norm.variance}, {norm.saved}};
  }
};

// x * scale + shift, by channel. Either of the two may be absent.
struct Affine {
  Tensor x, scale, shift;
};

// y = relu(main + residual), with the ReLU, the residual and the mask optional.
struct ScaleShift {
  Affine main, residual;
  Tensor mask, y;
  bool relu = false;
  Access access() const {
    return {{main.x, main.scale, main.shift, residual.x, residual.scale, residual.shift}, {mask, y}};
  }
};

// y = max_pool(relu(main)). `picked` keeps x where it won, so that the gradient's sums need only pooled
// tensors.
struct ScaleShiftPool {
  static constexpr int no_winner = 255;  // in `winners`, which are bytes, where the ReLU cut the maximum off

  Affine main;
  Tensor winners, picked, mask, y;
  Window window;
  bool relu = false;
  Access access() const { return {{main.x, main.scale, main.shift}, {winners, picked, mask, y}}; }
};

// With dz = (dy + other_dy) where the mask is set: sums of dz and of dz * (x - mean). Only dy is required.
struct GradientSums {
  Tensor dy, other_dy, mask, x, mean, dz, partials;
  Access access() const { return {{dy, other_dy, mask, x, mean}, {dz, partials}}; }
};

// Also leaves three rows of `coefficients`: dx = dz * first + x * second + third.
struct FinishNormGrad {
  Tensor partials, saved, dgamma, dbeta, coefficients;
  std::int64_t pixels = 0;  // that the statistics came from; 0 if they were fixed
  Access access() const { return {{partials, saved}, {dgamma, dbeta, coefficients}}; }
};

struct NormInputGrad {
  Tensor dy, mask, x, coefficients, dx;
  Access access() const { return {{dy, mask, x, coefficients}, {dx}}; }
};

// NormInputGrad through a max pool. After a bias, x and the coefficients are absent.
struct PooledInputGrad {
  Tensor dy, winners, x, coefficients, dx;
  Window window;
  Access access() const { return {{dy, winners, x, coefficients}, {dx}}; }
};

struct ColumnSums {
  Tensor x, sums;
  Access access() const { return {{x}, {sums}}; }
};

struct LinearRelu {
  Linear linear;
  Access access() const { return linear.access(); }
};

// A loss that leaves one LossTotals per block in `loss.totals`.
struct BlockLoss {
  static constexpr int threads = 128;

  Loss loss;
  int lanes = 1;  // threads per pixel
  Access access() const { return loss.access(); }
};

// Starts the clock on StepTimes::exchange as soon as the last gradients are ready, even if earlier
// all-reduces are still under way. The last AllReduce stops it.
struct StartExchange {
  Tensor gradients, times;
  Access access() const { return {{gradients}, {times}}; }
};

// Moves each window of x into the channels of one pixel of y, and fills the channels left over with zeros.
struct Unfold {
  Tensor x, y;
  Window window;
  Access access() const { return {{x}, {y}}; }
};

// Undoes an Unfold of f32 whose windows, of size `block`, tile y.
struct Fold {
  Tensor x, y;
  Extent block;
  Access access() const { return {{x}, {y}}; }
};

using FusedOp =
    std::variant<Conv, ConvMoments, ConvInputGrad, ConvWeightGrad, Linear, LinearRelu, LinearInputGrad,
                 LinearWeightGrad, ChannelMoments, FinishNorm, ScaleShift, ScaleShiftPool, GradientSums,
                 FinishNormGrad, NormInputGrad, PooledInputGrad, ColumnSums, Activate, ActivateGrad, Add,
                 MaxPool, MaxPoolGrad, WindowGather, WindowScatter, Concat, TakeChannels, Transpose, Dropout,
                 Unfold, Fold, LoadBatch, AdvanceRows, BlockLoss, Tally, Clear, Convert, StartExchange,
                 AllReduce, SumSquares, BeginUpdate, Update, Pause, GiveOutput, TakeGradient>;
using FusedProgram = std::vector<FusedOp>;

// How kernels that reduce over pixels cover a tensor.
struct ReductionShape {
  static constexpr int threads = 256, max_packs_across = 32, blocks_per_multiprocessor = 2;
};

}  // namespace gputrain::nn::cuda
