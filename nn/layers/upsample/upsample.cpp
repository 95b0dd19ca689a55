// upsample: enlarges an image by a whole factor, repeating each pixel unless its mode is bilinear.
#include "nn/cpu/windows.hpp"
#include "nn/layers/layers.hpp"
#include "nn/layers/table.hpp"
#include "nn/layers/upsample/bilinear.hpp"

namespace gputrain::nn {
namespace {

// `op_name` is "upsample" for the mode nearest, or "bilinear". The bilinear op is also its own backward op:
// with `is_gradient`, `x` is dy and `y` is dx.
Layer upsample(const char* op_name, int factor) {
  return {
      "upsample", [=](Builder& builder, const Value& input) -> Value {
        const Tensor x = builder.require_image(input);
        builder.check_sample_size(static_cast<double>(x.shape.sample_size()) * factor * factor);
        const Tensor y = builder.new_tensor({x.shape.n, x.shape.h * factor, x.shape.w * factor, x.shape.c});
        builder.emit(CustomOp{.name = op_name,
                              .inputs = {{"x", x}},
                              .outputs = {{"y", y}},
                              .attributes = {{"factor", factor}, {"is_gradient", 0}}});
        return {y};
      }};
}

Layer read_upsample(LayerOptions& options) {
  if (options.is_map()) options.allow({"factor", "mode"});
  const int factor =
      options.integer(options.is_map() ? "factor" : LayerOptions::whole, {1, max_window_side}, 2);
  const bool is_bilinear =
      options.is_map() && options.word("mode", {"nearest", "bilinear"}, "nearest") == "bilinear";
  return upsample(is_bilinear ? "bilinear" : "upsample", factor);
}

// Each input pixel corresponds to one position of this window on the output.
Window repeated_block(const CustomOp& op) {
  const auto factor = op.attribute<int>("factor");
  return Window::square(factor, factor);
}

void upsample_cpu(const CustomOp& op, const cpu::Context& ctx) {
  const float* x = ctx.data(op["x"]);
  float* y = ctx.data(op["y"]);
  const int channels = op["x"].shape.c;
  for_each_window_pixel(ctx, op["y"].shape, op["x"].shape, repeated_block(op),
                        [=](std::int64_t y_offset, std::int64_t x_offset, int /*position*/) {
                          for (int c = 0; c < channels; ++c) y[y_offset + c] = x[x_offset + c];
                        });
}

void upsample_grad_cpu(const CustomOp& op, const cpu::Context& ctx) {
  const float* dy = ctx.data(op["dy"]);
  float* dx = filled(ctx, op["dx"]);
  const int channels = op["dx"].shape.c;
  for_each_window_pixel(ctx, op["dy"].shape, op["dx"].shape, repeated_block(op),
                        [=](std::int64_t y_offset, std::int64_t x_offset, int /*position*/) {
                          for (int c = 0; c < channels; ++c) dx[x_offset + c] += dy[y_offset + c];
                        });
}

void upsample_vjp(const CustomOp& op, Backward& backward) {
  backward.emit(CustomOp{.name = "upsample_grad",
                         .inputs = {{"dy", backward.grad(op["y"])}},
                         .outputs = {{"dx", backward.new_grad(op["x"])}},
                         .attributes = op.attributes});
}

void bilinear_cpu(const CustomOp& op, const cpu::Context& ctx) {
  const Bilinear bilinear = Bilinear::of(op);
  const int channels = bilinear.to.c;
  ctx.parallel_for(bilinear.to.pixels(), 4L * channels,
                   [=, x = ctx.data(op["x"]), y = ctx.data(op["y"])](std::int64_t pixel) {
                     float* sums = y + pixel * channels;
                     std::fill_n(sums, channels, 0);
                     bilinear.for_each_tap(pixel, [&](std::int64_t tap, float weight) {
                       for (int c = 0; c < channels; ++c) sums[c] += weight * x[tap * channels + c];
                     });
                   });
}

void bilinear_vjp(const CustomOp& op, Backward& backward) {
  CustomOp grad = op;
  grad.inputs["x"] = backward.grad(op["y"]);
  grad.outputs["y"] = backward.new_grad(op["x"]);
  grad.attributes["is_gradient"] = 1;
  backward.emit(grad);
}

void upsample_onnx(const CustomOp& op, OnnxWriter& onnx) {
  const auto factor = op.attribute<float>("factor");
  const OnnxWriter::Name no_region;
  const OnnxWriter::Attributes nearest{{"coordinate_transformation_mode", "asymmetric"},
                                       {"nearest_mode", "floor"}};
  const OnnxWriter::Attributes linear{{"mode", "linear"}};
  onnx.set(op["y"],
           onnx.node("Resize", {onnx.get(op["x"]), no_region, onnx.floats({4}, {1, 1, factor, factor})},
                     op.name == "bilinear" ? linear : nearest));
}

const Registration upsample_registration([] {
  register_layer("upsample", read_upsample);
  register_op("upsample",
              {.cpu = upsample_cpu, .vjp = upsample_vjp, .onnx = upsample_onnx, .pad = pad_each_channel});
  register_op("upsample_grad", {.cpu = upsample_grad_cpu});
  register_op("bilinear",
              {.cpu = bilinear_cpu, .vjp = bilinear_vjp, .onnx = upsample_onnx, .pad = pad_each_channel});
});

}  // namespace

Layer bilinear_upsample(int factor) { return upsample("bilinear", factor); }

}  // namespace gputrain::nn
