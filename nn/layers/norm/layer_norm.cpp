// layer_norm and rms_norm: normalise each pixel or position over its channels. Each channel then gets a
// learnt scale, and in a layer_norm also a shift.
#include <cmath>

#include "nn/layers/layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {
namespace {

Layer norm_over_channels(float eps, bool is_rms, float weight_offset = 0) {
  return {is_rms ? "rms_norm" : "layer_norm", [=](Builder& builder, const Value& input) -> Value {
            const Tensor x = builder.materialize_flatten(input);
            const Tensor weight = norm_weight(builder, x.shape.c, weight_offset);
            const Tensor bias =
                is_rms ? Tensor{} : builder.parameter(per_channel("bias", Role::norm_bias, x.shape.c));
            const Tensor y = builder.new_tensor(x.shape);
            const Tensor stats = builder.new_tensor(x.shape.with_channels(2), DType::f32);
            builder.emit(LayerNorm{x, weight, bias, stats, y, eps, is_rms});
            return {y, input.form};
          }};
}

}  // namespace

Layer layer_norm(float eps) { return norm_over_channels(eps, false); }
Layer rms_norm(float eps, float weight_offset) { return norm_over_channels(eps, true, weight_offset); }

Tensor norm_weight(Builder& builder, int channels, float offset) {
  const Tensor weight = builder.parameter(
      per_channel("weight", Role::norm_weight, channels, {Initializer::constant, 1 - offset}));
  return offset != 0 ? affine(builder, weight, 1, offset) : weight;
}

namespace {

template <bool IsRms>
Layer read_norm(LayerOptions& options) {
  options.allow({"eps"});
  return norm_over_channels(options.number("eps", eps_range, 1e-5), IsRms);
}

template <class Term>
float mean_over_channels(int channels, Term term) {
  double sum = 0;
  for (int c = 0; c < channels; ++c) sum += term(c);
  return static_cast<float>(sum / channels);
}

void layer_norm_cpu(const LayerNorm& op, const cpu::Context& ctx) {
  const int channels = op.x.shape.c;
  const float* weight = ctx.data(op.weight);
  const float* bias = ctx.data(op.bias);
  float* stats = ctx.data(op.stats);
  ctx.parallel_for(op.x.shape.pixels(), channels, [&](std::int64_t pixel) {
    const float* x = ctx.data(op.x) + pixel * channels;
    float* y = ctx.data(op.y) + pixel * channels;
    const float mean = op.is_rms ? 0 : mean_over_channels(channels, [&](int c) { return x[c]; });
    const float variance = mean_over_channels(channels, [&](int c) { return (x[c] - mean) * (x[c] - mean); });
    const float inverse_std = 1 / std::sqrt(variance + op.eps);
    stats[2 * pixel] = mean;
    stats[2 * pixel + 1] = inverse_std;
    for (int c = 0; c < channels; ++c)
      y[c] = (x[c] - mean) * inverse_std * weight[c] + (bias != nullptr ? bias[c] : 0);
  });
}

// Let z be the normalised x, and dz = dy * weight. Then dx = (dz - mean(dz) - z * mean(dz * z)) *
// inverse_std. An RMS norm lacks the term mean(dz).
void layer_norm_grad_cpu(const LayerNormGrad& op, const cpu::Context& ctx) {
  const Shape shape = op.dx.shape;
  const float* x = ctx.data(op.forward.x);
  const float* dy = ctx.data(op.dy);
  const float* weight = ctx.data(op.forward.weight);
  const float* stats = ctx.data(op.forward.stats);
  ctx.parallel_for(shape.pixels(), shape.c,
                   [=, is_rms = op.forward.is_rms, dx = ctx.data(op.dx)](std::int64_t pixel) {
                     const std::int64_t start = pixel * shape.c;
                     const float inverse_std = stats[2 * pixel + 1];
                     const auto z = [&](int c) { return (x[start + c] - stats[2 * pixel]) * inverse_std; };
                     const auto dz = [&](int c) { return dy[start + c] * weight[c]; };
                     const float mean_dz = is_rms ? 0 : mean_over_channels(shape.c, dz);
                     const float mean_dz_z = mean_over_channels(shape.c, [&](int c) { return dz(c) * z(c); });
                     for (int c = 0; c < shape.c; ++c)
                       dx[start + c] = (dz(c) - mean_dz - z(c) * mean_dz_z) * inverse_std;
                   });
  if (op.dbias)
    ctx.sum_by_channel(shape, ctx.data(op.dbias), [=](std::int64_t i, int /*c*/) { return dy[i]; });
  if (!op.dweight) return;
  ctx.sum_by_channel(shape, ctx.data(op.dweight), [=](std::int64_t i, int c) {
    const float* own = stats + 2 * ((i - c) / shape.c);
    return dy[i] * (x[i] - own[0]) * own[1];
  });
}

void layer_norm_vjp(const LayerNorm& op, Backward& backward) {
  backward.emit(LayerNormGrad{op, backward.grad(op.y), backward.new_grad(op.weight),
                              backward.new_grad(op.bias), backward.new_grad_or_scratch(op.x)});
}

// ONNX normalises over the last axis, and opset 17 has no RMS norm.
void layer_norm_onnx(const LayerNorm& op, OnnxWriter& onnx) {
  const auto x = onnx.get_nhwc(op.x);
  if (!op.is_rms)
    return onnx.set_nhwc(op.y, onnx.node("LayerNormalization", {x, onnx.get(op.weight), onnx.get(op.bias)},
                                         {{"epsilon", op.eps}}));
  const auto mean_square = onnx.node("ReduceMean", {onnx.node("Mul", {x, x})}, {{"axes", Dims{3}}});
  const auto root = onnx.node("Sqrt", {onnx.node("Add", {mean_square, onnx.scalar(op.eps)})});
  onnx.set_nhwc(op.y, onnx.node("Mul", {onnx.node("Div", {x, root}), onnx.get(op.weight)}));
}

const Registration layer_norm_registration([] {
  register_layer("layer_norm", read_norm<false>);
  register_layer("rms_norm", read_norm<true>);
  register_op<LayerNorm>({.cpu = layer_norm_cpu, .vjp = layer_norm_vjp, .onnx = layer_norm_onnx});
  register_op<LayerNormGrad>({.cpu = layer_norm_grad_cpu});
});

}  // namespace
}  // namespace gputrain::nn
