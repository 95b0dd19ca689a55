// upsample: enlarges an image by a whole factor, repeating each pixel unless its mode is bilinear.
#include "nn/cpu/windows.hpp"
#include "nn/layers/layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {
namespace {

Layer read_upsample(LayerOptions& options) {
  if (options.is_map()) options.allow({"factor", "mode"});
  const int factor =
      options.integer(options.is_map() ? "factor" : LayerOptions::whole, {1, max_window_side}, 2);
  if (options.is_map() && options.word("mode", {"nearest", "bilinear"}, "nearest") == "bilinear")
    return bilinear_upsample(factor);
  return {
      "upsample", [factor](Builder& builder, const Value& input) -> Value {
        const Tensor x = builder.require_image(input);
        builder.check_sample_size(static_cast<double>(x.shape.sample_size()) * factor * factor);
        const Tensor y = builder.new_tensor({x.shape.n, x.shape.h * factor, x.shape.w * factor, x.shape.c});
        builder.emit(CustomOp{.name = "upsample",
                              .inputs = {{"x", x}},
                              .outputs = {{"y", y}},
                              .attributes = {{"factor", factor}}});
        return {y};
      }};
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

void upsample_onnx(const CustomOp& op, OnnxWriter& onnx) {
  const auto factor = op.attribute<float>("factor");
  const OnnxWriter::Name no_region;
  onnx.set(op["y"],
           onnx.node("Resize", {onnx.get(op["x"]), no_region, onnx.floats({4}, {1, 1, factor, factor})},
                     {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}}));
}

const Registration upsample_registration([] {
  register_layer("upsample", read_upsample);
  register_op("upsample",
              {.cpu = upsample_cpu, .vjp = upsample_vjp, .onnx = upsample_onnx, .pad = pad_each_channel});
  register_op("upsample_grad", {.cpu = upsample_grad_cpu});
});

}  // namespace
}  // namespace gputrain::nn
