// The op that scales and shifts all values by two constants.
#include "nn/layers/layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {
namespace {

CustomOp affine_op(const Tensor& x, const Tensor& y, float scale, float shift) {
  return {.name = "affine",
          .inputs = {{"x", x}},
          .outputs = {{"y", y}},
          .attributes = {{"scale", scale}, {"shift", shift}}};
}

void affine_cpu(const CustomOp& op, const cpu::Context& ctx) {
  ctx.fill(op["y"], [x = ctx.data(op["x"]), scale = op.attribute<float>("scale"),
                     shift = op.attribute<float>("shift")](std::int64_t i) { return scale * x[i] + shift; });
}

void affine_vjp(const CustomOp& op, Backward& backward) {
  backward.emit(
      affine_op(backward.grad(op["y"]), backward.new_grad(op["x"]), op.attribute<float>("scale"), 0));
}

// There is no ONNX exporter, since only language models have this op.
const Registration affine_registration([] { register_op("affine", {.cpu = affine_cpu, .vjp = affine_vjp}); });

}  // namespace

Tensor affine(Builder& builder, const Tensor& x, float scale, float shift) {
  const Tensor y = builder.new_tensor(x.shape, x.type);
  builder.emit(affine_op(x, y, scale, shift));
  return y;
}

}  // namespace gputrain::nn
