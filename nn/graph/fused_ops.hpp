// The ops that the passes put in place of others, for the GPU.
//
// A reduction over pixels takes two kernels. The first leaves `partials` of shape {2, 1, blocks, channels}:
// two sums for each thread block and channel. The second adds those in a fixed order, so the result repeats
// bit for bit, which it would not with atomics.
#pragma once

#include "nn/graph/layer_ops.hpp"
#include "nn/graph/step_ops.hpp"

namespace gputrain::nn {

// A pack is the run of channels that one thread loads and stores at once. A ReLU mask has a byte for each
// pack, with a bit for each channel that was positive.
constexpr int pack_width(std::int64_t channels) { return channels % 8 == 0 ? 8 : 1; }

// The most values in an activation on a GPU. It leaves room to round a 32-bit count of packs up to whole
// blocks.
constexpr std::int64_t max_activation_size = std::int64_t{1} << 34;

// The launch geometry of the kernels that reduce over pixels, which sets the size of their `partials`.
struct ReductionGeometry {
  static constexpr int threads = 256, max_packs_across = 32, blocks_per_multiprocessor = 2;
};

// Returns how many of a pixel's packs one thread block takes, so that the blocks share them evenly.
constexpr int packs_across(int packs, int most) { return ceil_div(packs, ceil_div(packs, most)); }

// Sums x and its square for each channel. It first subtracts the first pixel, to avoid cancellation.
struct BatchStats {
  static constexpr auto name = "batch_stats";
  Tensor x, partials;
  Access access() const { return {{x}, {partials}}; }
};

// A convolution that also sums its output and the square of it, as one block and with nothing subtracted.
struct ConvWithStats {
  static constexpr auto name = "conv_with_stats";
  Conv conv;
  Tensor partials;
  Access access() const { return {{conv.x, conv.weight}, {conv.y, partials}}; }
};

// Turns the sums of BatchStats into this rank's terms of the means of x and of its square over all ranks.
// `terms` has a row for each, in f64, since the variance is a small difference of the two.
struct WeighStats {
  static constexpr auto name = "weigh_stats";
  BatchNorm norm;
  Tensor partials, terms;
  Access access() const { return {{partials, norm.x}, {terms}}; }
};

// Computes everything of a batch norm except its y. Outside training, `partials` is absent. For a
// synchronised norm, it is the sum of all ranks' WeighStats.
struct FinishNorm {
  static constexpr auto name = "finish_norm";
  BatchNorm norm;
  Tensor partials;
  bool sums_are_shifted = true;  // True for those of BatchStats, and false for those of ConvWithStats.
  Access access() const {
    if (norm.training)
      return {{partials, norm.x, norm.gamma, norm.beta}, {norm.mean, norm.variance, norm.saved}};
    return {{norm.gamma, norm.beta, norm.mean, norm.variance}, {norm.saved}};
  }
};

// Stands for x * scale + shift, with a scale and a shift for each channel. Both may be absent.
struct Affine {
  Tensor x, scale, shift;
};

// y = relu(main + residual). The ReLU, the residual and the mask are optional.
struct ScaleShift {
  static constexpr auto name = "scale_shift";
  Affine main, residual;
  Tensor mask, y;
  bool relu = false;
  Access access() const {
    return {{main.x, main.scale, main.shift, residual.x, residual.scale, residual.shift}, {mask, y}};
  }
};

// y = max_pool(relu(main)). `x_at_max` keeps the input at each maximum, so that the sums of the backward pass
// read only tensors of the pooled size.
struct ScaleShiftPool {
  static constexpr auto name = "scale_shift_pool";
  // `argmax` holds bytes. This value marks a window whose maximum the ReLU set to zero.
  static constexpr int no_argmax = 255;

  Affine main;
  Tensor argmax, x_at_max, mask, y;
  Window window;
  bool relu = false;
  Access access() const { return {{main.x, main.scale, main.shift}, {argmax, x_at_max, mask, y}}; }
};

// Let dz, the gradient before the ReLU, be dy + other_dy where the mask is set and zero elsewhere. This op
// sums dz and dz * (x - mean) for each channel, and can store dz. Only `dy` and `partials` are required.
struct GradientSums {
  static constexpr auto name = "gradient_sums";
  Tensor dy, other_dy, mask, x, mean, dz, partials;
  Access access() const { return {{dy, other_dy, mask, x, mean}, {dz, partials}}; }
};

// Computes a batch norm's dgamma and dbeta, and three rows of `coefficients` with which
// dx = dz * first + x * second + third.
struct FinishNormGrad {
  static constexpr auto name = "finish_norm_grad";
  Tensor partials, saved, dgamma, dbeta, coefficients;
  std::int64_t pixels = 0;  // The number that the statistics came from, or 0 if they were fixed.
  float share = 1;          // If the sums are over all ranks, each takes only its share as its gradients.
  Access access() const { return {{partials, saved}, {dgamma, dbeta, coefficients}}; }
};

// Computes dx with the coefficients of FinishNormGrad. The mask may be absent.
struct NormInputGrad {
  static constexpr auto name = "norm_input_grad";
  Tensor dy, mask, x, coefficients, dx;
  Access access() const { return {{dy, mask, x, coefficients}, {dx}}; }
};

// Passes dy back through a max pool, and then does the work of NormInputGrad. If the pool follows a bias
// instead of a batch norm, x and the coefficients are absent.
struct PooledInputGrad {
  static constexpr auto name = "pooled_input_grad";
  Tensor dy, argmax, x, coefficients, dx;
  Window window;
  Access access() const { return {{dy, argmax, x, coefficients}, {dx}}; }
};

// Stands for run(head). The ops below compute it, and compute it again for its derivative.
struct Chain {
  Affine head;
  Tensor keys;
  PointwiseRun run;

  std::vector<Tensor> reads(std::vector<Tensor> others) const {
    others.insert(others.end(), {head.x, head.scale, head.shift, keys});
    return others;
  }
};

// y = chain + residual. The residual is optional.
struct ApplyChain {
  static constexpr auto name = "apply_chain";
  Chain chain;
  Tensor residual, y;
  Access access() const { return {chain.reads({residual}), {y}}; }
};

// y is the maximum or the mean of the chain over each `block` of pixels. `argmax` holds bytes, and is
// optional.
struct PoolChain {
  static constexpr auto name = "pool_chain";
  Chain chain;
  Extent block;
  bool takes_max = false;
  Tensor argmax, y;
  Access access() const { return {chain.reads({}), {argmax, y}}; }
};

// Stands for the gradient of a chain's result, which is dy + other_dy. Either may be absent. If `block` is
// more than a pixel, other_dy is the gradient after a pool over such blocks: a max pool if there is an
// `argmax`, and otherwise an average pool.
struct Upstream {
  Tensor dy, other_dy, argmax;
  Extent block;

  DType type() const { return dy ? dy.type : other_dy.type; }
};

// Let dz be the gradient of a chain's head. This op sums dz and dz * (x - mean) for each channel. It can
// store the upstream gradient as `total_dy`, and dz times the head's scale as `dx`.
struct ChainSums {
  static constexpr auto name = "chain_sums";
  Chain chain;
  Upstream upstream;
  Shape shape;
  Tensor mean, total_dy, dx, partials;
  Access access() const {
    return {chain.reads({upstream.dy, upstream.other_dy, upstream.argmax, mean}), {total_dy, dx, partials}};
  }
};

// Computes dx from that dz with the coefficients of FinishNormGrad. Without them, dx is dz.
struct ChainInputGrad {
  static constexpr auto name = "chain_input_grad";
  Chain chain;
  Upstream upstream;
  Tensor coefficients, dx;
  Access access() const {
    return {chain.reads({upstream.dy, upstream.other_dy, upstream.argmax, coefficients}), {dx}};
  }
};

// Sums each channel over all pixels in a single kernel, which suits tensors with few pixels.
struct ColumnSums {
  static constexpr auto name = "column_sums";
  Tensor x, sums;
  bool is_awaited = false;  // Whether the rest of the backward pass needs the sums.
  Access access() const { return {{x}, {sums}}; }
};

// A Linear whose kernel also does one of three things: it applies a ReLU, adds `residual`, or stores the
// result's gelu_tanh as `activated`.
struct FusedLinear {
  static constexpr auto name = "fused_linear";
  Linear linear;
  bool relu = false;
  Tensor residual, activated;
  Access access() const { return {{linear.x, linear.weight, linear.bias, residual}, {linear.y, activated}}; }
};

// A LayerNorm whose kernel first computes its x, as a + b.
struct AddAndNorm {
  static constexpr auto name = "add_and_norm";
  Tensor a, b;
  LayerNorm norm;
  Tensor largest;  // As in Glu.
  Access access() const { return {{a, b, norm.weight, norm.bias}, {norm.y, norm.x, norm.stats, largest}}; }
};

// Computes a LayerNorm's dx, plus `other_dx` if that is present. `partials` has a plane for each of three
// sums over the pixels, and is absent if none of them is needed.
struct LayerNormSums {
  static constexpr auto name = "layer_norm_sums";
  static constexpr int threads = 256;
  enum Plane { of_dweight, of_dbias, of_dx, planes };

  LayerNorm forward;
  Tensor dy, other_dx, dx, partials;
  Tensor largest;  // As in Glu, but only without `partials`.
  Access access() const {
    return {{forward.x, forward.weight, forward.stats, dy, other_dx}, {dx, partials, largest}};
  }
};

// Raises `largest` to the largest magnitude in x.
struct FindLargest {
  static constexpr auto name = "find_largest";
  Tensor x, largest;
  Access access() const { return {{x}, {largest}}; }
};

// Rounds the matrix x to fp8, with one `scale` by which the results are to be multiplied. Either result
// may be absent. The rows of `transposed` are filled up with zeros to a multiple of 16.
struct Quantize {
  static constexpr auto name = "quantize";
  Tensor x, largest, scale, y, transposed;
  Access access() const { return {{x, largest}, {scale, y, transposed}}; }
};

// Transposes a result of Quantize whose sides are multiples of 16.
struct TransposeBytes {
  static constexpr auto name = "transpose_bytes";
  Tensor x, y;
  Access access() const { return {{x}, {y}}; }
};

// y = a * transposed(b) + bias + residual, for two results of Quantize. The last two terms are optional.
struct Fp8Product {
  static constexpr auto name = "fp8_product";
  Tensor a, a_scale, b, b_scale, bias, residual, y;
  Access access() const { return {{a, a_scale, b, b_scale, bias, residual}, {y}}; }
};

// A loss that leaves one LossTotals for each thread block in `loss.totals`.
struct BlockLoss {
  static constexpr auto name = "block_loss";
  static constexpr int threads = 128;

  Loss loss;
  int threads_per_pixel = 1;
  Access access() const { return loss.access(); }
};

// Like BlockLoss, for the cross-entropy over thousands of classes, where a whole block takes each pixel.
struct WideLoss {
  static constexpr auto name = "wide_loss";
  Loss loss;
  int threads = 0;
  Access access() const { return loss.access(); }
};

// Begins or ends the span of StepTimes::exchange. It begins as soon as the last gradients are ready, even if
// earlier buckets are still under way.
struct TimeExchange {
  static constexpr auto name = "time_exchange";
  Tensor gradients, times;
  bool ends = false;
  Access access() const { return {{gradients}, {times}}; }
};

// Moves each window of x into the channels of one pixel of y, and fills the channels left over with zeros.
struct Unfold {
  static constexpr auto name = "unfold";
  Tensor x, y;
  Window window;
  Access access() const { return {{x}, {y}}; }
};

// Reverses an Unfold of f32 values whose windows had the size `block` and did not overlap.
struct Fold {
  static constexpr auto name = "fold";
  Tensor x, y;
  Extent block;
  Access access() const { return {{x}, {y}}; }
};

}  // namespace gputrain::nn
