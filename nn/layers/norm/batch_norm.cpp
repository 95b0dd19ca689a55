// batch_norm: normalises each channel over all pixels of the batch, and keeps running statistics to use
// outside training. On a GPU, fusion splits it into the ops of batch_norm.cu and
// nn/cuda/fused/scale_shift.cu.
#include <algorithm>

#include "nn/cpu/linalg.hpp"
#include "nn/layers/layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {

Layer batch_norm(float eps, float momentum) {
  return {
      "batch_norm", [=](Builder& builder, const Value& input) -> Value {
        const Tensor x = builder.materialize_flatten(input);
        const bool training = builder.options().training && !builder.is_frozen("running_mean");
        const std::int64_t pixels_of_all_ranks =
            training ? x.shape.with_rows(builder.options().rows_of_all_ranks).pixels() : 0;
        if (training && std::max(x.shape.pixels(), pixels_of_all_ranks) < 2) {
          builder.fail(
              "batch_norm would see one value per channel, which has no variance\n"
              "give each pass at least 2 samples: raise train.batch_size, or lower train.accumulate or the "
              "number of ranks");
        }
        const int channels = x.shape.c;
        const Initializer ones{Initializer::constant, 1};
        const auto statistic = [&](const char* name, Role role, const Initializer& initializer) {
          Parameter running = per_channel(name, role, channels, initializer);
          running.momentum = momentum;
          return builder.statistic(running, training);
        };
        const BatchNorm op{
            .x = x,
            .gamma = builder.parameter(per_channel("weight", Role::norm_weight, channels, ones)),
            .beta = builder.parameter(per_channel("bias", Role::norm_bias, channels)),
            .mean = statistic("running_mean", Role::running_mean, {}),
            .variance = statistic("running_var", Role::running_variance, ones),
            .saved = builder.new_tensor({BatchNorm::saved_rows, 1, 1, channels}, DType::f32),
            .y = builder.new_tensor(x.shape),
            .eps = eps,
            .share = builder.options().share,
            .training = training,
            .pixels_of_all_ranks = pixels_of_all_ranks};
        builder.emit(op);
        return {op.y, input.form};
      }};
}

namespace {

Layer read_batch_norm(LayerOptions& options) {
  options.allow({"eps", "momentum"});
  const float eps = options.number("eps", eps_range, 1e-5);
  return batch_norm(eps, options.number("momentum", {0, 1}, 0.1));
}

float* saved_row(const cpu::Context& ctx, const Tensor& saved, BatchNorm::SavedRow row) {
  return ctx.data(saved) + std::int64_t{row} * saved.shape.c;
}

void sum_over_ranks(const cpu::Context& ctx, std::vector<double>& values) {
  ctx.collective->exchange({ExchangeKind::all_reduce, DType::f64, values.size(), true}, values.data(),
                           nullptr);
}

// Replaces this rank's mean and variance by those of all ranks' pixels.
void combine_stats(const BatchNorm& op, const cpu::Context& ctx, float* mean, float* variance) {
  const int channels = op.x.shape.c;
  const double share = static_cast<double>(op.x.shape.pixels()) / static_cast<double>(op.pixels_of_all_ranks);
  std::vector<double> terms(2UL * channels);
  for (int c = 0; c < channels; ++c) {
    terms[c] = share * mean[c];
    terms[channels + c] = share * variance[c] + terms[c] * mean[c];
  }
  sum_over_ranks(ctx, terms);
  for (int c = 0; c < channels; ++c) {
    mean[c] = static_cast<float>(terms[c]);
    variance[c] = relu(static_cast<float>(terms[channels + c] - terms[c] * terms[c]));
  }
}

// Computes the batch's mean and biased variance, and writes this pass's part of the running statistics.
void measure_batch(const BatchNorm& op, const cpu::Context& ctx, float* mean, float* variance) {
  const Shape& shape = op.x.shape;
  const float* x = ctx.data(op.x);
  const auto count = static_cast<float>(shape.pixels());
  ctx.sum_by_channel(shape, mean, [=](std::int64_t i, int /*c*/) { return x[i]; });
  for (int c = 0; c < shape.c; ++c) mean[c] /= count;
  ctx.sum_by_channel(shape, variance,
                     [=](std::int64_t i, int c) { return (x[i] - mean[c]) * (x[i] - mean[c]); });
  for (int c = 0; c < shape.c; ++c) variance[c] /= count;
  if (op.pixels_of_all_ranks > 0) combine_stats(op, ctx, mean, variance);
  const auto measured = static_cast<float>(op.pixels_measured());
  for (int c = 0; c < shape.c; ++c) {
    ctx.data(op.mean)[c] = mean[c] * op.share;
    // As in PyTorch, the running variance is the unbiased one.
    ctx.data(op.variance)[c] = variance[c] * (op.share * measured / (measured - 1));
  }
}

// The row saved_shift stays unwritten, since only the GPU's kernels read it.
void batch_norm_cpu(const BatchNorm& op, const cpu::Context& ctx) {
  const int channels = op.x.shape.c;
  float* mean = saved_row(ctx, op.saved, BatchNorm::saved_mean);
  float* inverse_std = saved_row(ctx, op.saved, BatchNorm::saved_inverse_std);
  float* scale = saved_row(ctx, op.saved, BatchNorm::saved_scale);
  std::vector<float> variance(channels);
  if (op.training) {
    measure_batch(op, ctx, mean, variance.data());
  } else {
    std::copy_n(ctx.data(op.mean), channels, mean);
    std::copy_n(ctx.data(op.variance), channels, variance.data());
  }
  cpu::inverse_sqrt(variance.data(), op.eps, inverse_std, channels);
  for (int c = 0; c < channels; ++c) scale[c] = ctx.data(op.gamma)[c] * inverse_std[c];
  ctx.fill_by_channel(op.y, [=, x = ctx.data(op.x), beta = ctx.data(op.beta)](std::int64_t i, int c) {
    return (x[i] - mean[c]) * scale[c] + beta[c];
  });
}

void batch_norm_grad_cpu(const BatchNormGrad& op, const cpu::Context& ctx) {
  const Shape& shape = op.x.shape;
  const float* x = ctx.data(op.x);
  const float* dy = ctx.data(op.dy);
  const float* mean = saved_row(ctx, op.saved, BatchNorm::saved_mean);
  const float* inverse_std = saved_row(ctx, op.saved, BatchNorm::saved_inverse_std);
  const float* scale = saved_row(ctx, op.saved, BatchNorm::saved_scale);
  float* dbeta = ctx.data(op.dbeta);
  float* dgamma = ctx.data(op.dgamma);
  const auto normalized = [=](std::int64_t i, int c) { return (x[i] - mean[c]) * inverse_std[c]; };
  ctx.sum_by_channel(shape, dbeta, [=](std::int64_t i, int /*c*/) { return dy[i]; });
  ctx.sum_by_channel(shape, dgamma, [=](std::int64_t i, int c) { return dy[i] * normalized(i, c); });
  std::vector<double> of_all_ranks(dbeta, dbeta + shape.c);
  of_all_ranks.insert(of_all_ranks.end(), dgamma, dgamma + shape.c);
  if (op.pixels_of_all_ranks > 0) sum_over_ranks(ctx, of_all_ranks);
  const std::vector<float> sums(of_all_ranks.begin(), of_all_ranks.end());
  const float per_pixel =
      op.training ? 1 / static_cast<float>(std::max(shape.pixels(), op.pixels_of_all_ranks)) : 0;
  ctx.fill_by_channel(
      op.dx, [=, of_dy = sums.data(), of_products = sums.data() + shape.c](std::int64_t i, int c) {
        return scale[c] * (dy[i] - (of_dy[c] + normalized(i, c) * of_products[c]) * per_pixel);
      });
}

void batch_norm_vjp(const BatchNorm& op, Backward& backward) {
  backward.emit(BatchNormGrad{op.x, backward.grad(op.y), op.saved, backward.new_grad_or_scratch(op.gamma),
                              backward.new_grad_or_scratch(op.beta), backward.new_grad_or_scratch(op.x),
                              op.training, op.pixels_of_all_ranks});
}

void batch_norm_onnx(const BatchNorm& op, OnnxWriter& onnx) {
  const std::vector inputs{onnx.get(op.x), onnx.get(op.gamma), onnx.get(op.beta), onnx.get(op.mean),
                           onnx.get(op.variance)};
  onnx.set(op.y, onnx.node("BatchNormalization", inputs, {{"epsilon", op.eps}}));
}

void pad_batch_norm(const BatchNorm& op, Padding& padding) {
  if (!padding.is_padded(op.x)) return padding.emit_plain(op);
  BatchNorm padded = op;
  padded.x = padding.input(op.x);
  for (Tensor* parameter : {&padded.gamma, &padded.beta, &padded.mean, &padded.variance})
    *parameter = padding.per_channel(*parameter);
  for (Tensor* output : {&padded.saved, &padded.y}) *output = padding.output(*output);
  padding.emit(padded);
}

const Registration batch_norm_registration([] {
  register_layer("batch_norm", read_batch_norm);
  register_op<BatchNorm>(
      {.cpu = batch_norm_cpu, .vjp = batch_norm_vjp, .onnx = batch_norm_onnx, .pad = pad_batch_norm});
  register_op<BatchNormGrad>({.cpu = batch_norm_grad_cpu});
});

}  // namespace
}  // namespace gputrain::nn
