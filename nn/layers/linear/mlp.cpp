// mlp: two linear layers with an activation between them, which may be gated as in SwiGLU.
#include "nn/layers/sequence_layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {

Value glu(Builder& builder, const Value& input, ActivationKind activation) {
  const Tensor& x = input.tensor;
  const Tensor y = builder.new_tensor(x.shape.with_channels(x.shape.c / 2));
  builder.emit(Glu{x, y, {y.shape.c, 1, {{static_cast<PointwiseStep::Kind>(activation)}}}});
  return {y, input.form};
}

Layer feed_forward(const MlpOptions& options) {
  return {"mlp", [options](Builder& builder, const Value& input) {
            const auto width = static_cast<int>(input.dims().back());
            builder.check_sample_size(8.0 * width);
            const int hidden = options.hidden.value_or(4 * width);
            Value x = builder.apply(
                "fc1", linear(LinearOptions::normal(options.is_gated ? 2 * hidden : hidden, options.bias)),
                input);
            x = options.is_gated ? glu(builder, x, options.activation)
                                 : activation(options.activation).forward(builder, x);
            return builder.apply("fc2", linear(LinearOptions::normal(width, options.bias)), x);
          }};
}

MlpOptions read_mlp_options(const LayerOptions& options) {
  const bool is_gated = options.flag("gated", false);
  return {options.has("hidden") ? Width(options.integer("hidden", width_range)) : std::nullopt,
          read_activation(options, "activation", is_gated ? "silu" : "gelu"), is_gated,
          options.flag("bias", true)};
}

namespace {

Layer read_mlp(LayerOptions& options) {
  options.allow({"hidden", "activation", "gated", "bias"});
  return feed_forward(read_mlp_options(options));
}

Sloped gate_of(const PointwiseRun& run, float x) {
  const SlopedValues<1> gate = run.applied_to<1>(&x);
  return {gate.values[0], gate.slopes[0]};
}

void glu_cpu(const Glu& op, const cpu::Context& ctx) {
  ctx.fill_by_channel(op.y, [&, x = ctx.data(op.x)](std::int64_t i, int c) {
    return gate_of(op.run, x[2 * i - c]).value * x[2 * i - c + op.y.shape.c];
  });
}

void glu_grad_cpu(const GluGrad& op, const cpu::Context& ctx) {
  const int half = op.dy.shape.c;
  ctx.parallel_for(op.dy.shape.pixels(), 8L * half, [&](std::int64_t pixel) {
    const float* x = ctx.data(op.x) + 2 * pixel * half;
    const float* dy = ctx.data(op.dy) + pixel * half;
    float* dx = ctx.data(op.dx) + 2 * pixel * half;
    for (int c = 0; c < half; ++c) {
      const Sloped gate = gate_of(op.run, x[c]);
      dx[c] = dy[c] * x[half + c] * gate.slope;
      dx[half + c] = dy[c] * gate.value;
    }
  });
}

void glu_vjp(const Glu& op, Backward& backward) {
  backward.emit(GluGrad{op.x, backward.grad(op.y), backward.new_grad(op.x), op.run});
}

void glu_onnx(const Glu& op, OnnxWriter& onnx) {
  const auto x = onnx.get(op.x);
  const int half = op.y.shape.c;
  const auto gate =
      onnx_activation(static_cast<ActivationKind>(op.run.steps[0].kind), onnx.slice(x, 1, 0, half), onnx);
  onnx.set(op.y, onnx.node("Mul", {gate, onnx.slice(x, 1, half, half)}));
}

const Registration mlp_registration([] {
  register_layer("mlp", read_mlp);
  register_op<Glu>({.cpu = glu_cpu, .vjp = glu_vjp, .onnx = glu_onnx});
  register_op<GluGrad>({.cpu = glu_grad_cpu});
});

}  // namespace
}  // namespace gputrain::nn
