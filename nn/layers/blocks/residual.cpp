// residual: adds the output of a list of layers to its input, or to the output of a shortcut.
#include <fmt/format.h>

#include "nn/layers/layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {

Value add_residual(Builder& builder, const Value& branch, const Value& shortcut) {
  const Tensor b = builder.materialize_flatten(shortcut);
  const Tensor a = builder.materialize_flatten(branch);
  if (a.shape != b.shape) {
    builder.fail(
        fmt::format("residual cannot add its layers' output {} to {}\nkeep the shape, or give it a "
                    "`shortcut` that makes the same change",
                    format_sample(a.shape), format_sample(b.shape)));
  }
  const Tensor y = builder.new_tensor(a.shape);
  builder.emit(Add{a, b, y});
  return {y, branch.form};
}

// The shortcut runs first, so that the branch's last op comes right before the sum and can be fused with it.
Layer residual(std::vector<Layer> layers, std::vector<Layer> shortcut) {
  return {"residual", [branch = sequential(std::move(layers)), shortcut = std::move(shortcut)](
                          Builder& builder, const Value& input) {
            const Value bypass =
                shortcut.empty() ? input : builder.apply("shortcut", sequential(shortcut), input);
            return add_residual(builder, branch.forward(builder, input), bypass);
          }};
}

namespace {

Layer read_residual(LayerOptions& options) {
  if (!options.is_map()) return residual(options.layers(LayerOptions::whole));
  options.allow({"layers", "shortcut"});
  std::vector<Layer> layers = options.layers("layers");
  return residual(std::move(layers),
                  options.has("shortcut") ? options.layers("shortcut") : std::vector<Layer>());
}

void add_cpu(const Add& op, const cpu::Context& ctx) {
  ctx.fill(op.y, [a = ctx.data(op.a), b = ctx.data(op.b)](std::int64_t i) { return a[i] + b[i]; });
}

void add_vjp(const Add& op, Backward& backward) {
  const Tensor dy = backward.grad(op.y);
  backward.pass_grad(op.a, dy);
  backward.pass_grad(op.b, dy);
}

void add_onnx(const Add& op, OnnxWriter& onnx) {
  onnx.set(op.y, onnx.node("Add", {onnx.get(op.a), onnx.get(op.b)}));
}

void pad_add(const Add& op, Padding& padding) {
  if (!padding.is_padded(op.a) && !padding.is_padded(op.b)) return padding.emit_plain(op);
  padding.emit(Add{padding.input(op.a), padding.input(op.b), padding.output(op.y)});
}

const Registration residual_registration([] {
  register_layer("residual", read_residual);
  register_op<Add>({.cpu = add_cpu, .vjp = add_vjp, .onnx = add_onnx, .pad = pad_add});
});

}  // namespace
}  // namespace gputrain::nn
