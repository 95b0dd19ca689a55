// conv and conv_transpose: a two-dimensional convolution, and its gradient by its input as a layer. Their
// kernels are in nn/cpu/convolution.cpp. On a GPU they go to cuDNN or cuBLASLt, through
// nn/cuda/backend/lower.cpp.
#include <fmt/format.h>

#include <algorithm>

#include "nn/layers/layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {
namespace {

void check_groups(const Builder& builder, const char* kind, int inputs, int outputs, int groups) {
  if (inputs % groups == 0 && outputs % groups == 0) return;
  builder.fail(fmt::format(
      "{} cannot split {} input and {} output channels into {} groups\nuse a `groups` that divides both",
      kind, inputs, outputs, groups));
}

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

Layer conv(const ConvOptions& options) {
  return {"conv", [options](Builder& builder, const Value& input) -> Value {
            const Tensor x = builder.require_image(input);
            const Window& window = options.window;
            const int channels = options.channels.value_or(builder.options().output.c);
            check_groups(builder, "conv", x.shape.c, channels, options.groups);
            const Shape shape{channels, window.kernel.h, window.kernel.w, x.shape.c / options.groups};
            const Initializer normal_by_fan_out{
                Initializer::normal,
                static_cast<float>(std::sqrt(2.0 * options.groups / channels / shape.h / shape.w))};
            const Tensor weight = builder.compute_parameter(
                {"weight", Role::weight, shape,
                 options.is_linear ? Dims{shape.n, shape.c}
                 : options.is_1d   ? Dims{shape.n, shape.c, shape.w}
                                   : Dims{shape.n, shape.c, shape.h, shape.w},
                 weight_initializer(options.init, options.deviation, shape, normal_by_fan_out)});
            const Tensor y = builder.new_tensor(builder.window_output_shape(window, x.shape, channels));
            builder.emit(Conv{x, weight, y, window});
            return options.bias ? add_bias(builder, y, bias_for(shape, options.init)) : Value{y};
          }};
}

Layer conv_transpose(const ConvOptions& options, const Extent& output_padding) {
  return {
      "conv_transpose", [=](Builder& builder, const Value& input) -> Value {
        const Tensor x = builder.require_image(input);
        const Window& window = options.window;
        const int channels = options.channels.value_or(builder.options().output.c);
        Shape output = transposed_shape(x.shape, window, channels);
        output = {output.n, output.h + output_padding.h, output.w + output_padding.w, channels};
        if (output.h < 1 || output.w < 1) builder.fail("conv_transpose's padding leaves no output\nlower it");
        check_groups(builder, "conv_transpose", x.shape.c, channels, options.groups);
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

ConvOptions read_conv_options(const LayerOptions& options) {
  return {options.width("channels"),
          {options.extent("kernel", 1), options.extent("stride", 1, Extent{}),
           options.extent("padding", 0, Extent{0, 0}), options.extent("dilation", 1, Extent{})},
          options.integer("groups", width_range, 1),
          options.flag("bias", true)};
}

Layer read_conv(LayerOptions& options) {
  if (!options.is_map()) options.fail_as_not(LayerOptions::whole, "a map like {channels: 32, kernel: 3}");
  options.allow({"channels", "kernel", "stride", "padding", "dilation", "groups", "bias"});
  return conv(read_conv_options(options));
}

Layer read_conv_transpose(LayerOptions& options) {
  if (!options.is_map())
    options.fail_as_not(LayerOptions::whole, "a map like {channels: 32, kernel: 2, stride: 2}");
  options.allow({"channels", "kernel", "stride", "padding", "output_padding", "dilation", "groups", "bias"});
  const ConvOptions read = read_conv_options(options);
  const Extent output_padding = options.extent("output_padding", 0, Extent{0, 0});
  if (output_padding.h >= read.window.stride.h || output_padding.w >= read.window.stride.w)
    options.fail("output_padding", "must be less than the stride");
  return conv_transpose(read, output_padding);
}

// The input's gradient comes first, since the rest of the backward pass waits for it.
void conv_vjp(const Conv& op, Backward& backward) {
  const Tensor dy = backward.grad(op.y);
  if (const Tensor dx = backward.new_grad(op.x)) backward.emit(ConvInputGrad{dy, op.weight, dx, op.window});
  if (const Tensor dweight = backward.new_grad(op.weight))
    backward.emit(ConvWeightGrad{op.x, dy, dweight, op.window});
}

void conv_onnx(const Conv& op, OnnxWriter& onnx) {
  const Extent& dilation = op.window.dilation;
  const auto attributes = OnnxWriter::with_window(
      op.window, {{"dilations", Dims{dilation.h, dilation.w}}, {"group", op.x.shape.c / op.weight.shape.c}});
  const Shape& shape = op.weight.shape;
  const OnnxWriter::Name weight = onnx.get_parameter_as(op.weight, {shape.n, shape.c, shape.h, shape.w});
  onnx.set(op.y, onnx.node("Conv", {onnx.get(op.x), weight}, attributes));
}

// In a conv_transpose, the op's `dy` is the layer's input, and its `dx` the layer's output.
void conv_transpose_vjp(const ConvInputGrad& op, Backward& backward) {
  const Tensor doutput = backward.grad(op.dx);
  if (const Tensor dinput = backward.new_grad(op.dy))
    backward.emit(Conv{doutput, op.weight, dinput, op.window});
  if (const Tensor dweight = backward.new_grad(op.weight))
    backward.emit(ConvWeightGrad{doutput, op.dy, dweight, op.window});
}

void conv_transpose_onnx(const ConvInputGrad& op, OnnxWriter& onnx) {
  const Shape& output = op.dx.shape;
  const Shape unpadded = transposed_shape(op.dy.shape, op.window, output.c);
  const auto attributes = OnnxWriter::with_window(
      op.window, {{"dilations", Dims{op.window.dilation.h, op.window.dilation.w}},
                  {"output_padding", Dims{output.h - unpadded.h, output.w - unpadded.w}},
                  {"group", output.c / op.weight.shape.c}});
  onnx.set(op.dx, onnx.node("ConvTranspose", {onnx.get(op.dy), onnx.get(op.weight)}, attributes));
}

void pad_conv(const Conv& op, Padding& padding) {
  const bool is_dense = op.weight.shape.c == op.x.shape.c;
  if (!is_dense && !is_depthwise(op.x.shape, op.weight.shape)) return padding.emit_plain(op);
  // A dense convolution on fewer than 8 channels is left to nn/passes/unfold.cpp, which wastes less.
  const bool pads_x =
      padding.is_padded(op.x) || (padding.is_worth_padding(op.x) && (!is_dense || op.x.shape.c > 8));
  const bool pads_y = is_dense ? padding.is_worth_padding(op.y) : pads_x;
  const Tensor x = pads_x ? padding.input(op.x) : padding.plain(op.x);
  const Tensor y = pads_y ? padding.output(op.y) : op.y;
  padding.emit(Conv{x, padding.weight(op.weight, y.shape.c, is_dense ? x.shape.c : 1), y, op.window});
}

const Registration conv_registration([] {
  register_layer("conv", read_conv);
  register_layer("conv_transpose", read_conv_transpose);
  register_op<Conv>({.vjp = conv_vjp, .onnx = conv_onnx, .pad = pad_conv});
  register_op<ConvInputGrad>({.vjp = conv_transpose_vjp, .onnx = conv_transpose_onnx});
});

}  // namespace
}  // namespace gputrain::nn
