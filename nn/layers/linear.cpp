// linear: a fully connected layer. On a GPU its products go to cuBLASLt, through nn/cuda/lower.cpp.
#include <fmt/format.h>

#include "nn/cpu/linalg.hpp"
#include "nn/graph/layer_ops.hpp"
#include "nn/layers/layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {

Layer linear(Width features, bool has_bias, Init init) {
  return {"linear", [=](Builder& builder, const Value& input) -> Value {
            const Tensor& x = input.tensor;
            if (!input.is_flat && x.shape.is_spatial()) {
              builder.fail(fmt::format(
                  "linear needs a vector, but its input is {}\nput flatten or global_avg_pool before it",
                  format_sample(x.shape)));
            }
            const int outputs = features.value_or(static_cast<int>(builder.options().output.sample_size()));
            // Each row of the weight has the NHWC shape of the input, so a pending flatten costs nothing.
            const Shape shape = x.shape.with_rows(outputs);
            const Initializer initializer = weight_initializer(
                init, shape, {Initializer::uniform, static_cast<float>(1 / std::sqrt(outputs))});
            const Tensor weight = builder.compute_parameter(
                {"weight", Role::weight, shape, {outputs, shape.sample_size()}, initializer});
            const Tensor bias = has_bias ? builder.compute_parameter(bias_for(shape, init)) : Tensor{};
            const Tensor y = builder.new_tensor({x.shape.n, 1, 1, outputs});
            builder.emit(Linear{x, weight, bias, y});
            return {y, true};
          }};
}

namespace {

Layer read_linear(LayerOptions& options) {
  options.allow({"features", "bias"}, "features");
  const Width features = options.width("features");
  return linear(features, options.flag("bias", true));
}

// Returns the tensor as a matrix with one row for each sample.
cpu::Matrix as_matrix(const cpu::Context& ctx, const Tensor& tensor) {
  return {ctx.data(tensor), tensor.shape.n, tensor.shape.sample_size()};
}

void linear_cpu(const Linear& op, const cpu::Context& ctx) {
  parallel_matmul(*ctx.threads, as_matrix(ctx, op.x), as_matrix(ctx, op.weight).transposed(),
                  as_matrix(ctx, op.y));
  if (!op.bias) return;
  ctx.fill_by_channel(
      op.y, [y = ctx.data(op.y), bias = ctx.data(op.bias)](std::int64_t i, int c) { return y[i] + bias[c]; });
}

void linear_input_grad_cpu(const LinearInputGrad& op, const cpu::Context& ctx) {
  parallel_matmul(*ctx.threads, as_matrix(ctx, op.dy), as_matrix(ctx, op.weight), as_matrix(ctx, op.dx));
}

void linear_weight_grad_cpu(const LinearWeightGrad& op, const cpu::Context& ctx) {
  parallel_matmul(*ctx.threads, as_matrix(ctx, op.dy).transposed(), as_matrix(ctx, op.x),
                  as_matrix(ctx, op.dweight));
}

// The input's gradient comes first, since the rest of the backward pass waits for it.
void linear_vjp(const Linear& op, Backward& backward) {
  const Tensor dy = backward.grad(op.y);
  if (const Tensor dx = backward.new_grad(op.x)) backward.emit(LinearInputGrad{dy, op.weight, dx});
  if (const Tensor dweight = backward.new_grad(op.weight)) backward.emit(LinearWeightGrad{op.x, dy, dweight});
  if (const Tensor dbias = backward.new_grad(op.bias)) backward.emit(BiasGrad{dy, dbias});
}

void linear_onnx(const Linear& op, OnnxWriter& onnx) {
  std::vector inputs{onnx.node("Flatten", {onnx.get(op.x)}), onnx.get(op.weight)};
  if (op.bias) inputs.push_back(onnx.get(op.bias));
  onnx.set(op.y, onnx.reshape_like(onnx.node("Gemm", inputs, {{"transB", 1}}), op.y.shape));
}

void pad_linear(const Linear& op, Padding& padding) {
  const bool pads_x = padding.is_padded(op.x) || (padding.is_worth_padding(op.x) && !op.x.shape.is_spatial());
  const bool pads_y = padding.is_worth_padding(op.y);
  const Tensor x = pads_x ? padding.input(op.x) : padding.plain(op.x);
  const Tensor y = pads_y ? padding.output(op.y) : op.y;
  padding.emit(Linear{x, padding.weight(op.weight, y.shape.c, x.shape.c),
                      pads_y ? padding.per_channel(op.bias) : op.bias, y});
}

const Registration linear_registration([] {
  register_layer("linear", read_linear);
  register_op<Linear>({.cpu = linear_cpu, .vjp = linear_vjp, .onnx = linear_onnx, .pad = pad_linear});
  register_op<LinearInputGrad>({.cpu = linear_input_grad_cpu});
  register_op<LinearWeightGrad>({.cpu = linear_weight_grad_cpu});
});

}  // namespace
}  // namespace gputrain::nn
