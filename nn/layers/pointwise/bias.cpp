// The ops of a bias, which conv and linear use. On a GPU, fusion replaces them with the kernels of
// nn/cuda/fused/scale_shift.cu.
#include "nn/layers/layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {

Value add_bias(Builder& builder, const Tensor& x, const Parameter& bias) {
  const Tensor values = builder.parameter(bias);
  const Tensor y = builder.new_tensor(x.shape);
  builder.emit(AddBias{x, values, y});
  return {y};
}

namespace {

void add_bias_cpu(const AddBias& op, const cpu::Context& ctx) {
  ctx.fill_by_channel(
      op.y, [x = ctx.data(op.x), bias = ctx.data(op.bias)](std::int64_t i, int c) { return x[i] + bias[c]; });
}

void bias_grad_cpu(const BiasGrad& op, const cpu::Context& ctx) {
  ctx.sum_by_channel(op.dy.shape, ctx.data(op.dbias),
                     [dy = ctx.data(op.dy)](std::int64_t i, int /*c*/) { return dy[i]; });
}

// A frozen bias gets a BiasGrad too, since fusion joins the gradients of a following ReLU and pool to it.
void add_bias_vjp(const AddBias& op, Backward& backward) {
  const Tensor dy = backward.grad(op.y);
  backward.emit(BiasGrad{dy, backward.new_grad_or_scratch(op.bias), op.y});
  backward.pass_grad(op.x, dy);
}

void add_bias_onnx(const AddBias& op, OnnxWriter& onnx) {
  onnx.set(op.y, onnx.node("Add", {onnx.get(op.x), onnx.get_per_channel(op.bias)}));
}

const Registration bias_registration([] {
  register_op<AddBias>({.cpu = add_bias_cpu,
                        .vjp = add_bias_vjp,
                        .onnx = add_bias_onnx,
                        .pad = pad_each_channel<&AddBias::x, &AddBias::bias, &AddBias::y>});
  register_op<BiasGrad>({.cpu = bias_grad_cpu});
});

}  // namespace
}  // namespace gputrain::nn
