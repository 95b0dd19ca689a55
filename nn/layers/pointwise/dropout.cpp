// dropout: in training, zeroes each value with the probability `rate`, and scales up the others.
// drop_path: in training, zeroes each whole sample with the probability `rate`, and scales up the others. At
// the end of a residual branch, this is stochastic depth.
#include "nn/layers/layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {

Layer dropout(float rate) {
  return {"dropout", [rate](Builder& builder, const Value& input) -> Value {
            const int stream = builder.new_random_stream();
            if (!builder.options().training || rate == 0) return input;
            const Tensor y = builder.new_tensor(input.tensor.shape);
            builder.emit(CustomOp{.name = "dropout",
                                  .inputs = {{"x", input.tensor}, {"keys", builder.options().keys}},
                                  .outputs = {{"y", y}},
                                  .attributes = {{"rate", rate}, {"stream", stream}}});
            return {y, input.form};
          }};
}

Layer drop_path(float rate) {
  return {"drop_path", [rate](Builder& builder, const Value& input) -> Value {
            const int stream = builder.new_random_stream();
            if (!builder.options().training || rate == 0) return input;
            const Tensor y = builder.new_tensor(input.tensor.shape);
            builder.emit(single_step(input.tensor, y, {PointwiseStep::drop_path, rate, stream},
                                     builder.options().keys));
            return {y, input.form};
          }};
}

namespace {

Layer read_dropout(LayerOptions& options) {
  return dropout(options.number(LayerOptions::whole, rate_range, 0.5));
}

Layer read_drop_path(LayerOptions& options) {
  return drop_path(options.number(LayerOptions::whole, rate_range));
}

// The mask is a function of the row's key, so it is never stored.
void dropout_cpu(const CustomOp& op, const cpu::Context& ctx) {
  const float* x = ctx.data(op["x"]);
  const auto* keys = ctx.data<RandomKey>(op["keys"]);
  const std::int64_t sample_size = op["x"].shape.sample_size();
  const auto rate = op.attribute<float>("rate");
  const auto stream = op.attribute<int>("stream");
  ctx.fill(op["y"], [=](std::int64_t i) {
    const bool is_dropped = keys[i / sample_size].at(stream).at(i % sample_size).uniform() < rate;
    return x[i] * (is_dropped ? 0 : 1 / (1 - rate));
  });
}

// The gradient is the same op applied to dy, since the same keys give the same mask.
void dropout_vjp(const CustomOp& op, Backward& backward) {
  CustomOp grad = op;
  grad.inputs["x"] = backward.grad(op["y"]);
  grad.outputs["y"] = backward.new_grad(op["x"]);
  backward.emit(grad);
}

Pointwise dropout_as_pointwise(const CustomOp& op) {
  return single_step(op["x"], op["y"],
                     {PointwiseStep::dropout, op.attribute<float>("rate"), op.attribute<int>("stream")},
                     op["keys"]);
}

// There is no ONNX exporter, since the op is emitted only in training.
const Registration dropout_registration([] {
  register_layer("dropout", read_dropout);
  register_layer("drop_path", read_drop_path);
  register_op("dropout", {.cpu = dropout_cpu, .vjp = dropout_vjp, .as_pointwise = dropout_as_pointwise});
});

}  // namespace
}  // namespace gputrain::nn
