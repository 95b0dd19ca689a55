// conv_transpose: a transposed convolution. It is the gradient of a convolution by its input, and so uses the
// ops of conv.
#include <fmt/format.h>

#include "nn/graph/layer_ops.hpp"
#include "nn/layers/layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {
namespace {

// Returns the shape from which a convolution with this window would make `x`, without output padding.
Shape transposed_shape(const Shape& x, const Window& window, int channels) {
  const auto side = [&](int Extent::*axis, int length) {
    const std::int64_t wide = std::int64_t{length - 1} * window.stride.*axis +
                              std::int64_t{window.kernel.*axis - 1} * window.dilation.*axis + 1;
    return static_cast<int>(std::min<std::int64_t>(wide, 1 << 30)) - 2 * window.padding.*axis;
  };
  return {x.n, side(&Extent::h, x.h), side(&Extent::w, x.w), channels};
}

}  // namespace

Layer conv_transpose(const ConvOptions& options, const Extent& output_padding) {
  return {
      "conv_transpose", [=](Builder& builder, const Value& input) -> Value {
        const Tensor x = builder.require_image(input);
        const Window& window = options.window;
        const int channels = options.channels.value_or(builder.options().output.c);
        Shape output = transposed_shape(x.shape, window, channels);
        output = {output.n, output.h + output_padding.h, output.w + output_padding.w, channels};
        if (output.h < 1 || output.w < 1) builder.fail("conv_transpose's padding leaves no output\nlower it");
        if (x.shape.c % options.groups != 0 || channels % options.groups != 0)
          builder.fail(
              fmt::format("conv_transpose cannot split {} input and {} output channels into {} groups\nuse a "
                          "`groups` that divides both",
                          x.shape.c, channels, options.groups));
        const Shape shape{x.shape.c, window.kernel.h, window.kernel.w, channels / options.groups};
        const Tensor weight = builder.compute_parameter(
            {"weight", Role::weight, shape, {shape.n, shape.c, shape.h, shape.w}, uniform_by_fan_in(shape)});
        const Tensor y = builder.new_tensor(output);
        builder.emit(ConvInputGrad{x, weight, y, window});
        return options.bias ? add_bias(builder, y, bias_for(shape.with_rows(channels), Init::pytorch))
                            : Value{y};
      }};
}

namespace {

Layer read_conv_transpose(LayerOptions& options) {
  if (!options.is_map())
    options.fail_as_not(LayerOptions::whole, "a map like {channels: 32, kernel: 2, stride: 2}");
  options.allow({"channels", "kernel", "stride", "padding", "output_padding", "dilation", "groups", "bias"});
  const ConvOptions read{
      options.width("channels"),
      {options.extent("kernel", 1), options.extent("stride", 1, Extent{}),
       options.extent("padding", 0, Extent{0, 0}), options.extent("dilation", 1, Extent{})},
      options.integer("groups", width_range, 1),
      options.flag("bias", true)};
  const Extent output_padding = options.extent("output_padding", 0, Extent{0, 0});
  if (output_padding.h >= read.window.stride.h || output_padding.w >= read.window.stride.w)
    options.fail("output_padding", "must be less than the stride");
  return conv_transpose(read, output_padding);
}

// Here the op's `dy` is the layer's input, and its `dx` the layer's output.
void conv_transpose_vjp(const Op& any, Backward& backward) {
  const auto& op = any.get<ConvInputGrad>();
  const Tensor doutput = backward.grad(op.dx);
  if (const Tensor dinput = backward.new_grad(op.dy))
    backward.emit(Conv{doutput, op.weight, dinput, op.window});
  if (const Tensor dweight = backward.new_grad(op.weight))
    backward.emit(ConvWeightGrad{doutput, op.dy, dweight, op.window});
}

void conv_transpose_onnx(const Op& any, OnnxWriter& onnx) {
  const auto& op = any.get<ConvInputGrad>();
  const Shape& output = op.dx.shape;
  const Shape unpadded = transposed_shape(op.dy.shape, op.window, output.c);
  const auto attributes = OnnxWriter::with_window(
      op.window, {{"dilations", Dims{op.window.dilation.h, op.window.dilation.w}},
                  {"output_padding", Dims{output.h - unpadded.h, output.w - unpadded.w}},
                  {"group", output.c / op.weight.shape.c}});
  onnx.set(op.dx, onnx.node("ConvTranspose", {onnx.get(op.dy), onnx.get(op.weight)}, attributes));
}

const Registration conv_transpose_registration([] {
  register_layer("conv_transpose", read_conv_transpose);
  vjp_table().add(ConvInputGrad::name, conv_transpose_vjp);
  onnx_table().add(ConvInputGrad::name, conv_transpose_onnx);
});

}  // namespace
}  // namespace gputrain::nn
