// Registers the op of plugins, and the gradient of the conversions to and from f32 around it.
#include "nn/graph/plugin_call.hpp"

#include "nn/layers/table.hpp"

namespace gputrain::nn {
namespace {

void plugin_call_cpu(const PluginCall& op, const cpu::Context& ctx) {
  op.cpu([&](const Tensor& tensor) { return ctx.data<void>(tensor); }, nullptr);
}

void plugin_call_vjp(const PluginCall& op, Backward& backward) { op.vjp(backward); }

void plugin_call_onnx(const PluginCall& op, OnnxWriter& /*onnx*/) {
  throw ModelError(
      "",
      "its layer " + op.kind +
          " comes from a plugin, and ONNX has no such operator\nrun it with gputrain predict or a Predictor");
}

void convert_vjp(const Convert& op, Backward& backward) {
  const Tensor dy = backward.grad(op.y);
  backward.emit(Convert{dy, backward.new_grad(op.x)});
}

const Registration plugin_call_registration([] {
  register_op<PluginCall>({.cpu = plugin_call_cpu, .vjp = plugin_call_vjp, .onnx = plugin_call_onnx});
  register_op<Convert>({.vjp = convert_vjp});
});

}  // namespace
}  // namespace gputrain::nn
