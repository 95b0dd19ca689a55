// squeeze_excite: multiplies each channel by a gate between 0 and 1, which two small layers compute from the
// means of all channels.
#include <algorithm>
#include <cmath>

#include "nn/layers/layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {

Layer squeeze_excite(const SqueezeExciteOptions& options) {
  return {"squeeze_excite", [options](Builder& builder, const Value& input) -> Value {
            const Tensor x = builder.require_image(input);
            const auto reduced = static_cast<int>(std::lrint(x.shape.c * options.ratio));
            Value gate = global_avg_pool().forward(builder, input);
            gate = builder.apply(options.reduce_name,
                                 conv({.channels = std::max(reduced, 1), .init = options.init}), gate);
            gate = activation(options.activation).forward(builder, gate);
            gate =
                builder.apply(options.expand_name, conv({.channels = x.shape.c, .init = options.init}), gate);
            gate = activation(ActivationKind::sigmoid).forward(builder, gate);
            const Tensor y = builder.new_tensor(x.shape);
            builder.emit(
                CustomOp{.name = "gate", .inputs = {{"x", x}, {"gate", gate.tensor}}, .outputs = {{"y", y}}});
            return {y};
          }};
}

namespace {

Layer read_squeeze_excite(LayerOptions& options) {
  return squeeze_excite({options.number(LayerOptions::whole, {.max = 1, .excludes_min = true}, 0.25)});
}

void multiply_by_gate(const cpu::Context& ctx, const Tensor& x, const Tensor& gate, const Tensor& y) {
  ctx.parallel_for(
      x.shape.pixels(), x.shape.c,
      [shape = x.shape, from = ctx.data(x), gates = ctx.data(gate), to = ctx.data(y)](std::int64_t pixel) {
        const float* own = gates + pixel / (std::int64_t{shape.h} * shape.w) * shape.c;
        for (int c = 0; c < shape.c; ++c) to[pixel * shape.c + c] = from[pixel * shape.c + c] * own[c];
      });
}

void gate_cpu(const CustomOp& op, const cpu::Context& ctx) {
  multiply_by_gate(ctx, op["x"], op["gate"], op["y"]);
}

void gate_grad_cpu(const CustomOp& op, const cpu::Context& ctx) {
  multiply_by_gate(ctx, op["dy"], op["gate"], op["dx"]);
  const Shape shape = op["x"].shape;
  const float* x = ctx.data(op["x"]);
  const float* dy = ctx.data(op["dy"]);
  ctx.parallel_for(shape.n, shape.sample_size(), [=, dgate = ctx.data(op["dgate"])](std::int64_t sample) {
    std::vector<double> sums(shape.c);
    for (std::int64_t i = sample * shape.sample_size(); i < (sample + 1) * shape.sample_size();
         i += shape.c) {
      for (int c = 0; c < shape.c; ++c) sums[c] += dy[i + c] * x[i + c];
    }
    std::ranges::copy(sums, dgate + sample * shape.c);
  });
}

void gate_vjp(const CustomOp& op, Backward& backward) {
  backward.emit(CustomOp{
      .name = "gate_grad",
      .inputs = {{"x", op["x"]}, {"gate", op["gate"]}, {"dy", backward.grad(op["y"])}},
      .outputs = {{"dx", backward.new_grad_or_scratch(op["x"])}, {"dgate", backward.new_grad(op["gate"])}}});
}

void gate_onnx(const CustomOp& op, OnnxWriter& onnx) {
  onnx.set(op["y"], onnx.node("Mul", {onnx.get(op["x"]), onnx.get(op["gate"])}));
}

const Registration squeeze_excite_registration([] {
  register_layer("squeeze_excite", read_squeeze_excite);
  register_op("gate", {.cpu = gate_cpu, .vjp = gate_vjp, .onnx = gate_onnx, .pad = pad_each_channel});
  register_op("gate_grad", {.cpu = gate_grad_cpu});
});

}  // namespace
}  // namespace gputrain::nn
