// concat: appends the output channels of a list of layers to those of its input, as in a U-Net.
#include <fmt/format.h>

#include <algorithm>

#include "nn/layers/layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {

Tensor join_channels(Builder& builder, const Tensor& a, const Tensor& b) {
  builder.check_sample_size(static_cast<double>(a.shape.sample_size() + b.shape.sample_size()));
  const Tensor y = builder.new_tensor(a.shape.with_channels(a.shape.c + b.shape.c));
  builder.emit(CustomOp{.name = "concat",
                        .inputs = {{"a", a}, {"b", b}},
                        .outputs = {{"y", y}},
                        .attributes = {{"a_channels", a.shape.c}, {"b_channels", b.shape.c}}});
  return y;
}

namespace {

Layer read_concat(LayerOptions& options) {
  return {"concat",
          [branch = sequential(options.layers(LayerOptions::whole))](Builder& builder,
                                                                     const Value& input) -> Value {
            const Tensor a = builder.materialize_flatten(input);
            const Tensor b = builder.materialize_flatten(branch.forward(builder, input));
            if (a.shape.h != b.shape.h || a.shape.w != b.shape.w) {
              builder.fail(
                  fmt::format("concat cannot join its input {} with its layers' output {}\nthey must "
                              "end at the height and width that they began with",
                              format_sample(a.shape), format_sample(b.shape)));
            }
            return {join_channels(builder, a, b), input.form};
          }};
}

// `a_channels` and `b_channels` leave out any padding of the inputs, which is not copied.
void concat_cpu(const CustomOp& op, const cpu::Context& ctx) {
  const Tensor& y = op["y"];
  const auto a_channels = op.attribute<int>("a_channels");
  const auto b_channels = op.attribute<int>("b_channels");
  ctx.parallel_for(y.shape.pixels(), y.shape.c, [&, a = op["a"], b = op["b"]](std::int64_t pixel) {
    float* to = ctx.data(y) + pixel * y.shape.c;
    to = std::copy_n(ctx.data(a) + pixel * a.shape.c, a_channels, to);
    to = std::copy_n(ctx.data(b) + pixel * b.shape.c, b_channels, to);
    std::fill_n(to, y.shape.c - a_channels - b_channels, 0);
  });
}

void slice_channels_cpu(const SliceChannels& op, const cpu::Context& ctx) {
  ctx.parallel_for(op.y.shape.pixels(), op.y.shape.c, [&](std::int64_t pixel) {
    float* to = ctx.data(op.y) + pixel * op.y.shape.c;
    std::fill_n(to, op.y.shape.c, 0);
    if (pixel < op.x.shape.pixels())
      std::copy_n(ctx.data(op.x) + pixel * op.x.shape.c + op.first, op.count, to);
  });
}

void concat_vjp(const CustomOp& op, Backward& backward) {
  const Tensor dy = backward.grad(op["y"]);
  const auto a_channels = op.attribute<int>("a_channels");
  if (const Tensor da = backward.new_grad(op["a"])) backward.emit(SliceChannels{dy, da, 0, a_channels});
  if (const Tensor db = backward.new_grad(op["b"]))
    backward.emit(SliceChannels{dy, db, a_channels, op.attribute<int>("b_channels")});
}

// A forward pass uses this op only to add or remove channels at the end, so `first` is 0.
void slice_channels_vjp(const SliceChannels& op, Backward& backward) {
  backward.emit(SliceChannels{backward.grad(op.y), backward.new_grad(op.x), 0, op.count, op.is_of_weight});
}

void pad_concat(const CustomOp& op, Padding& padding) {
  CustomOp padded = op;
  for (auto& [name, input] : padded.inputs)
    input = padding.is_padded(input) ? padding.input(input) : padding.plain(input);
  if (padding.is_worth_padding(op["y"])) padded.outputs["y"] = padding.output(op["y"]);
  padding.emit(padded);
}

void concat_onnx(const CustomOp& op, OnnxWriter& onnx) {
  const auto part = [&](const Tensor& x) {
    return onnx.is_parameter(x) ? onnx.get_parameter_as(x, {1, x.shape.c, 1, 1}) : onnx.get(x);
  };
  onnx.set(op["y"], onnx.node("Concat", {part(op["a"]), part(op["b"])}, {{"axis", 1}}));
}

void slice_channels_onnx(const SliceChannels& op, OnnxWriter& onnx) {
  onnx.set(op.y, onnx.slice(onnx.get(op.x), 1, op.first, op.count));
}

const Registration concat_registration([] {
  register_layer("concat", read_concat);
  register_op("concat", {.cpu = concat_cpu, .vjp = concat_vjp, .onnx = concat_onnx, .pad = pad_concat});
  register_op<SliceChannels>(
      {.cpu = slice_channels_cpu, .vjp = slice_channels_vjp, .onnx = slice_channels_onnx});
});

}  // namespace
}  // namespace gputrain::nn
