// layer_scale: multiplies each channel by a learnt value. On a GPU, fusion replaces it with the kernels of
// nn/cuda/fused/chain.cu.
#include "nn/layers/layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {

Layer layer_scale(float initial) {
  return {"layer_scale", [initial](Builder& builder, const Value& input) -> Value {
            const Tensor x = builder.materialize_flatten(input);
            const Tensor gamma = builder.parameter(
                per_channel("gamma", Role::norm_weight, x.shape.c, {Initializer::constant, initial}));
            const Tensor y = builder.new_tensor(x.shape);
            builder.emit(ScaleChannels{x, gamma, y});
            return {y, input.form};
          }};
}

namespace {

Layer read_layer_scale(LayerOptions& options) {
  return layer_scale(options.number(LayerOptions::whole, {-1e6, 1e6}, 1e-6));
}

void scale_channels_cpu(const ScaleChannels& op, const cpu::Context& ctx) {
  ctx.fill_by_channel(op.y, [x = ctx.data(op.x), scale = ctx.data(op.scale)](std::int64_t i, int c) {
    return x[i] * scale[c];
  });
}

void scale_channels_grad_cpu(const ScaleChannelsGrad& op, const cpu::Context& ctx) {
  ctx.sum_by_channel(
      op.dy.shape, ctx.data(op.dscale),
      [x = ctx.data(op.forward.x), dy = ctx.data(op.dy)](std::int64_t i, int /*c*/) { return dy[i] * x[i]; });
  scale_channels_cpu({op.dy, op.forward.scale, op.dx}, ctx);
}

void scale_channels_vjp(const ScaleChannels& op, Backward& backward) {
  backward.emit(ScaleChannelsGrad{op, backward.grad(op.y), backward.new_grad_or_scratch(op.scale),
                                  backward.new_grad_or_scratch(op.x)});
}

void scale_channels_onnx(const ScaleChannels& op, OnnxWriter& onnx) {
  onnx.set(op.y, onnx.node("Mul", {onnx.get(op.x), onnx.get_per_channel(op.scale)}));
}

const Registration layer_scale_registration([] {
  register_layer("layer_scale", read_layer_scale);
  register_op<ScaleChannels>(
      {.cpu = scale_channels_cpu,
       .vjp = scale_channels_vjp,
       .onnx = scale_channels_onnx,
       .pad = pad_each_channel<&ScaleChannels::x, &ScaleChannels::scale, &ScaleChannels::y>});
  register_op<ScaleChannelsGrad>({.cpu = scale_channels_grad_cpu});
});

}  // namespace
}  // namespace gputrain::nn
