// layer_norm: normalises each pixel over its channels. Each channel then gets a learnt scale and shift.
//
// `moments` holds each pixel's mean and inverse standard deviation.
#include <algorithm>
#include <cmath>

#include "nn/layers/layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {

Layer layer_norm(float eps) {
  return {"layer_norm", [eps](Builder& builder, const Value& input) -> Value {
            const Tensor x = builder.materialize_flatten(input);
            const Tensor weight = builder.parameter(
                per_channel("weight", Role::norm_weight, x.shape.c, {Initializer::constant, 1}));
            const Tensor bias = builder.parameter(per_channel("bias", Role::norm_bias, x.shape.c));
            const Tensor y = builder.new_tensor(x.shape);
            builder.emit(CustomOp{
                .name = "layer_norm",
                .inputs = {{"x", x}},
                .parameters = {{"weight", weight}, {"bias", bias}},
                .outputs = {{"y", y}, {"moments", builder.new_tensor(x.shape.with_channels(2), DType::f32)}},
                .attributes = {{"eps", eps}}});
            return {y, input.is_flat};
          }};
}

namespace {

Layer read_layer_norm(LayerOptions& options) {
  options.allow({"eps"});
  return layer_norm(options.number("eps", eps_range, 1e-5));
}

template <class Term>
float mean_over_channels(int channels, Term term) {
  double sum = 0;
  for (int c = 0; c < channels; ++c) sum += term(c);
  return static_cast<float>(sum / channels);
}

void layer_norm_cpu(const CustomOp& op, const cpu::Context& ctx) {
  const Shape shape = op["x"].shape;
  const float* inputs = ctx.data(op["x"]);
  const float* weight = ctx.data(op["weight"]);
  const float* bias = ctx.data(op["bias"]);
  float* moments = ctx.data(op["moments"]);
  ctx.parallel_for(shape.pixels(), shape.c,
                   [=, y = ctx.data(op["y"]), eps = op.attribute<float>("eps")](std::int64_t pixel) {
                     const float* x = inputs + pixel * shape.c;
                     const float mean = mean_over_channels(shape.c, [&](int c) { return x[c]; });
                     const float variance =
                         mean_over_channels(shape.c, [&](int c) { return (x[c] - mean) * (x[c] - mean); });
                     const float inverse_std = 1 / std::sqrt(variance + eps);
                     moments[2 * pixel] = mean;
                     moments[2 * pixel + 1] = inverse_std;
                     for (int c = 0; c < shape.c; ++c)
                       y[pixel * shape.c + c] = (x[c] - mean) * inverse_std * weight[c] + bias[c];
                   });
}

// Let z be the normalised x, and dz = dy * weight. Then dx = (dz - mean(dz) - z * mean(dz * z)) *
// inverse_std.
void layer_norm_input_grad_cpu(const CustomOp& op, const cpu::Context& ctx) {
  const Shape shape = op["x"].shape;
  const float* x = ctx.data(op["x"]);
  const float* dy = ctx.data(op["dy"]);
  const float* weight = ctx.data(op["weight"]);
  const float* moments = ctx.data(op["moments"]);
  ctx.parallel_for(shape.pixels(), shape.c, [=, dx = ctx.data(op["dx"])](std::int64_t pixel) {
    const std::int64_t start = pixel * shape.c;
    const float inverse_std = moments[2 * pixel + 1];
    const auto z = [&](int c) { return (x[start + c] - moments[2 * pixel]) * inverse_std; };
    const auto dz = [&](int c) { return dy[start + c] * weight[c]; };
    const float mean_dz = mean_over_channels(shape.c, dz);
    const float mean_dz_z = mean_over_channels(shape.c, [&](int c) { return dz(c) * z(c); });
    for (int c = 0; c < shape.c; ++c) dx[start + c] = (dz(c) - mean_dz - z(c) * mean_dz_z) * inverse_std;
  });
}

void layer_norm_weight_grad_cpu(const CustomOp& op, const cpu::Context& ctx) {
  const Shape shape = op["x"].shape;
  const float* x = ctx.data(op["x"]);
  const float* dy = ctx.data(op["dy"]);
  const float* moments = ctx.data(op["moments"]);
  ctx.sum_by_channel(shape, ctx.data(op["dbias"]), [=](std::int64_t i, int /*c*/) { return dy[i]; });
  ctx.sum_by_channel(shape, ctx.data(op["dweight"]), [=](std::int64_t i, int c) {
    const float* own = moments + 2 * ((i - c) / shape.c);
    return dy[i] * (x[i] - own[0]) * own[1];
  });
}

// `partials` is scratch space in which the GPU keeps two sums for each thread block and channel.
void layer_norm_vjp(const CustomOp& op, Backward& backward) {
  const Shape& shape = op["x"].shape;
  const CustomOp::Operands inputs{{"x", op["x"]}, {"dy", backward.grad(op["y"])}, {"moments", op["moments"]}};
  if (const Tensor dx = backward.new_grad(op["x"]))
    backward.emit(CustomOp{.name = "layer_norm_input_grad",
                           .inputs = inputs,
                           .parameters = {{"weight", op["weight"]}},
                           .outputs = {{"dx", dx}}});
  const auto blocks = static_cast<int>(std::clamp<std::int64_t>(shape.pixels() / 64, 1, 256));
  backward.emit(CustomOp{.name = "layer_norm_weight_grad",
                         .inputs = inputs,
                         .outputs = {{"dweight", backward.new_grad_or_scratch(op["weight"])},
                                     {"dbias", backward.new_grad_or_scratch(op["bias"])},
                                     {"partials", backward.new_scratch({2, 1, blocks, shape.c})}}});
}

// ONNX normalises over the last axis, so the channels move there and back.
void layer_norm_onnx(const CustomOp& op, OnnxWriter& onnx) {
  const auto nhwc = onnx.node("Transpose", {onnx.get(op["x"])}, {{"perm", Dims{0, 2, 3, 1}}});
  const auto y = onnx.node("LayerNormalization", {nhwc, onnx.get(op["weight"]), onnx.get(op["bias"])},
                           {{"epsilon", op.attribute<float>("eps")}});
  onnx.set(op["y"], onnx.node("Transpose", {y}, {{"perm", Dims{0, 3, 1, 2}}}));
}

const Registration layer_norm_registration([] {
  register_layer("layer_norm", read_layer_norm);
  register_op("layer_norm", {.cpu = layer_norm_cpu, .vjp = layer_norm_vjp, .onnx = layer_norm_onnx});
  register_op("layer_norm_input_grad", {.cpu = layer_norm_input_grad_cpu});
  register_op("layer_norm_weight_grad", {.cpu = layer_norm_weight_grad_cpu});
});

}  // namespace
}  // namespace gputrain::nn
