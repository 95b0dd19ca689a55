// concat: appends the output channels of a list of layers to those of its input, as in a U-Net.
#include <fmt/format.h>

#include <algorithm>

#include "nn/layers/layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {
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
            builder.check_sample_size(static_cast<double>(a.shape.sample_size() + b.shape.sample_size()));
            const Tensor y = builder.new_tensor(a.shape.with_channels(a.shape.c + b.shape.c));
            builder.emit(CustomOp{.name = "concat", .inputs = {{"a", a}, {"b", b}}, .outputs = {{"y", y}}});
            return {y, input.is_flat};
          }};
}

// Copies `channels` channels of every pixel.
void copy_channels(const cpu::Context& ctx, const Tensor& from, int from_channel, const Tensor& to,
                   int to_channel, int channels) {
  ctx.parallel_for(to.shape.pixels(), channels, [&](std::int64_t pixel) {
    std::copy_n(ctx.data(from) + pixel * from.shape.c + from_channel, channels,
                ctx.data(to) + pixel * to.shape.c + to_channel);
  });
}

void concat_cpu(const CustomOp& op, const cpu::Context& ctx) {
  const int a_channels = op["a"].shape.c;
  copy_channels(ctx, op["a"], 0, op["y"], 0, a_channels);
  copy_channels(ctx, op["b"], 0, op["y"], a_channels, op["b"].shape.c);
}

void slice_channels_cpu(const CustomOp& op, const cpu::Context& ctx) {
  copy_channels(ctx, op["x"], op.attribute<int>("first"), op["y"], 0, op["y"].shape.c);
}

void concat_vjp(const CustomOp& op, Backward& backward) {
  const Tensor dy = backward.grad(op["y"]);
  const auto slice_for = [&](const Tensor& operand, int first) {
    const Tensor grad = backward.new_grad(operand);
    if (!grad) return;
    backward.emit(CustomOp{.name = "slice_channels",
                           .inputs = {{"x", dy}},
                           .outputs = {{"y", grad}},
                           .attributes = {{"first", first}}});
  };
  slice_for(op["a"], 0);
  slice_for(op["b"], op["a"].shape.c);
}

void concat_onnx(const CustomOp& op, OnnxWriter& onnx) {
  onnx.set(op["y"], onnx.node("Concat", {onnx.get(op["a"]), onnx.get(op["b"])}, {{"axis", 1}}));
}

const Registration concat_registration([] {
  register_layer("concat", read_concat);
  register_op("concat", {.cpu = concat_cpu, .vjp = concat_vjp, .onnx = concat_onnx});
  register_op("slice_channels", {.cpu = slice_channels_cpu});
});

}  // namespace
}  // namespace gputrain::nn
