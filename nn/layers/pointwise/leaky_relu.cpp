// leaky_relu: keeps positive values, and multiplies the others by `negative_slope`.
#include "nn/layers/table.hpp"

namespace gputrain::nn {
namespace {

Layer read_leaky_relu(LayerOptions& options) {
  options.allow({"negative_slope"}, "negative_slope");
  const float slope = options.number("negative_slope", {-1e6, 1e6}, 0.01);
  return {"leaky_relu", [slope](Builder& builder, const Value& input) -> Value {
            const Tensor y = builder.new_tensor(input.tensor.shape);
            builder.emit(CustomOp{.name = "leaky_relu",
                                  .inputs = {{"x", input.tensor}},
                                  .outputs = {{"y", y}},
                                  .attributes = {{"slope", slope}}});
            return {y, input.form};
          }};
}

void leaky_relu_cpu(const CustomOp& op, const cpu::Context& ctx) {
  ctx.fill(op["y"], [x = ctx.data(op["x"]), slope = op.attribute<float>("slope")](std::int64_t i) {
    return x[i] > 0 ? x[i] : slope * x[i];
  });
}

// `signs` is positive wherever x was.
void leaky_relu_grad_cpu(const CustomOp& op, const cpu::Context& ctx) {
  const float* signs = ctx.data(op["signs"]);
  const float* dy = ctx.data(op["dy"]);
  ctx.fill(op["dx"], [=, slope = op.attribute<float>("slope")](std::int64_t i) {
    return signs[i] > 0 ? dy[i] : slope * dy[i];
  });
}

// Unless the slope is negative, y has the signs of x. The next layer keeps y anyway, so x can be freed.
void leaky_relu_vjp(const CustomOp& op, Backward& backward) {
  const Tensor& signs = op.attribute<float>("slope") < 0 ? op["x"] : op["y"];
  backward.emit(CustomOp{.name = "leaky_relu_grad",
                         .inputs = {{"signs", signs}, {"dy", backward.grad(op["y"])}},
                         .outputs = {{"dx", backward.new_grad(op["x"])}},
                         .attributes = op.attributes});
}

void leaky_relu_onnx(const CustomOp& op, OnnxWriter& onnx) {
  onnx.set(op["y"], onnx.node("LeakyRelu", {onnx.get(op["x"])}, {{"alpha", op.attribute<float>("slope")}}));
}

Pointwise leaky_relu_as_pointwise(const CustomOp& op) {
  return single_step(op["x"], op["y"], {PointwiseStep::leaky_relu, op.attribute<float>("slope")});
}

const Registration leaky_relu_registration([] {
  register_layer("leaky_relu", read_leaky_relu);
  register_op("leaky_relu", {.cpu = leaky_relu_cpu,
                             .vjp = leaky_relu_vjp,
                             .onnx = leaky_relu_onnx,
                             .pad = pad_each_channel,
                             .as_pointwise = leaky_relu_as_pointwise});
  register_op("leaky_relu_grad", {.cpu = leaky_relu_grad_cpu});
});

}  // namespace
}  // namespace gputrain::nn
