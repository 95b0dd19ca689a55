// The op of `upsample` with the mode bilinear.
#include "nn/layers/upsample/bilinear.hpp"

#include "nn/layers/layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {
namespace {

CustomOp bilinear_op(const Tensor& x, const Tensor& y, int factor, bool is_gradient) {
  return {.name = "bilinear",
          .inputs = {{"x", x}},
          .outputs = {{"y", y}},
          .attributes = {{"factor", factor}, {"is_gradient", is_gradient}}};
}

}  // namespace

Layer bilinear_upsample(int factor) {
  return {
      "upsample", [factor](Builder& builder, const Value& input) -> Value {
        const Tensor x = builder.require_image(input);
        builder.check_sample_size(static_cast<double>(x.shape.sample_size()) * factor * factor);
        const Tensor y = builder.new_tensor({x.shape.n, x.shape.h * factor, x.shape.w * factor, x.shape.c});
        builder.emit(bilinear_op(x, y, factor, false));
        return {y};
      }};
}

namespace {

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
  const Tensor dy = backward.grad(op["y"]);
  backward.emit(bilinear_op(dy, backward.new_grad(op["x"]), op.attribute<int>("factor"), true));
}

void bilinear_onnx(const CustomOp& op, OnnxWriter& onnx) {
  const auto factor = op.attribute<float>("factor");
  const OnnxWriter::Name no_region;
  onnx.set(op["y"],
           onnx.node("Resize", {onnx.get(op["x"]), no_region, onnx.floats({4}, {1, 1, factor, factor})},
                     {{"mode", "linear"}}));
}

const Registration bilinear_registration([] {
  register_op("bilinear",
              {.cpu = bilinear_cpu, .vjp = bilinear_vjp, .onnx = bilinear_onnx, .pad = pad_each_channel});
});

}  // namespace
}  // namespace gputrain::nn
