// relu, gelu, gelu_tanh, silu, tanh and sigmoid. They share one op, and their formulas are in
// nn/graph/pointwise.hpp, because fusion matches on them.
#include <algorithm>
#include <array>
#include <numbers>

#include "nn/layers/layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {
namespace {

// In the order of ActivationKind.
constexpr std::array activation_names{"relu", "gelu", "silu", "tanh", "sigmoid", "gelu_tanh"};

}  // namespace

Layer activation(ActivationKind kind) {
  return {activation_names.at(static_cast<int>(kind)), [kind](Builder& builder, const Value& input) -> Value {
            const Tensor y = builder.new_tensor(input.tensor.shape);
            builder.emit(Activation{input.tensor, y, kind});
            return {y, input.form};
          }};
}

ActivationKind read_activation(const LayerOptions& options, const std::string& key,
                               const std::string& fallback) {
  std::vector<std::string> names(activation_names.begin(), activation_names.end());
  names.insert(names.end(), {"gelu_new", "gelu_pytorch_tanh", "swish"});
  const std::string name = options.word(key, names, fallback);
  if (name == "swish") return ActivationKind::silu;
  if (name.starts_with("gelu_")) return ActivationKind::gelu_tanh;
  return static_cast<ActivationKind>(std::ranges::find(names, name) - names.begin());
}

OnnxWriter::Name onnx_activation(ActivationKind kind, const OnnxWriter::Name& x, OnnxWriter& onnx) {
  using enum ActivationKind;
  if (kind == silu) return onnx.node("Mul", {x, onnx.node("Sigmoid", {x})});
  if (kind == gelu_tanh) {
    const auto factor = onnx.node(
        "Add", {onnx.node("Mul", {onnx.node("Mul", {x, x}), onnx.scalar(0.044715F)}), onnx.scalar(1)});
    const auto inner = onnx.node("Mul", {onnx.node("Mul", {x, factor}), onnx.scalar(1.5957691216F)});
    return onnx.node("Mul", {x, onnx.node("Sigmoid", {inner})});
  }
  if (kind != gelu) return onnx.node(kind == relu ? "Relu" : kind == tanh ? "Tanh" : "Sigmoid", {x});
  // Opset 17 has no Gelu.
  const auto erf = onnx.node("Erf", {onnx.node("Div", {x, onnx.scalar(std::numbers::sqrt2_v<float>)})});
  return onnx.node("Mul",
                   {onnx.node("Mul", {x, onnx.node("Add", {erf, onnx.scalar(1)})}), onnx.scalar(0.5F)});
}

namespace {

// ReLU gets loops of its own, which the compiler can vectorise.
void activation_cpu(const Activation& op, const cpu::Context& ctx) {
  const float* x = ctx.data(op.x);
  if (op.kind == ActivationKind::relu) return ctx.fill(op.y, [x](std::int64_t i) { return relu(x[i]); });
  ctx.fill(op.y, [&](std::int64_t i) { return activate(op.kind, x[i]); });
}

void activation_grad_cpu(const ActivationGrad& op, const cpu::Context& ctx) {
  const float* saved = ctx.data(op.saved);
  const float* dy = ctx.data(op.dy);
  if (op.kind == ActivationKind::relu)
    return ctx.fill(op.dx,
                    [=](std::int64_t i) { return dy[i] * derivative(ActivationKind::relu, saved[i]); });
  ctx.fill(op.dx, [&](std::int64_t i) { return dy[i] * derivative(op.kind, saved[i]); });
}

void activation_vjp(const Activation& op, Backward& backward) {
  const Tensor& saved = derivative_needs_input(op.kind) ? op.x : op.y;
  backward.emit(ActivationGrad{saved, backward.grad(op.y), backward.new_grad(op.x), op.kind});
}

void activation_onnx(const Activation& op, OnnxWriter& onnx) {
  onnx.set(op.y, onnx_activation(op.kind, onnx.get(op.x), onnx));
}

Pointwise activation_as_pointwise(const Activation& op) {
  return single_step(op.x, op.y, {static_cast<PointwiseStep::Kind>(op.kind)});
}

const Registration activation_registration([] {
  for (std::size_t kind = 0; kind < activation_names.size(); ++kind)
    register_layer(activation(static_cast<ActivationKind>(kind)));
  register_op<Activation>({.cpu = activation_cpu,
                           .vjp = activation_vjp,
                           .onnx = activation_onnx,
                           .pad = pad_each_channel<&Activation::x, &Activation::y>,
                           .as_pointwise = activation_as_pointwise});
  register_op<ActivationGrad>({.cpu = activation_grad_cpu});
});

}  // namespace
}  // namespace gputrain::nn
