// avg_pool and global_avg_pool: take the mean of each window, or of the whole image, channel by channel.
#include "nn/cpu/windows.hpp"
#include "nn/layers/layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {
namespace {

Value emit_avg_pool(Builder& builder, const Value& input, const Window& window) {
  const Tensor x = builder.require_image(input);
  const Tensor y = builder.new_tensor(builder.window_output_shape(window, x.shape, x.shape.c));
  builder.emit(AvgPool{x, y, window});
  return {y};
}

Window whole_image(const Shape& shape) { return {{shape.h, shape.w}, {shape.h, shape.w}}; }

}  // namespace

Layer global_avg_pool() {
  return {"global_avg_pool", [](Builder& builder, const Value& input) {
            const Window window = whole_image(input.tensor.shape);
            if (!input.is_sequence()) return emit_avg_pool(builder, input, window);
            return Value{emit_avg_pool(builder, {input.tensor}, window).tensor, Form::flat};
          }};
}

Layer avg_pool(const Window& window) {
  return {"avg_pool",
          [window](Builder& builder, const Value& input) { return emit_avg_pool(builder, input, window); }};
}

namespace {

void avg_pool_cpu(const AvgPool& op, const cpu::Context& ctx) {
  const float* x = ctx.data(op.x);
  float* y = filled(ctx, op.y);
  const float scale = 1 / static_cast<float>(op.window.area());
  for_each_window_pixel(ctx, op.x.shape, op.y.shape, op.window,
                        [&](std::int64_t x_offset, std::int64_t y_offset, int /*position*/) {
                          for (int c = 0; c < op.x.shape.c; ++c) y[y_offset + c] += x[x_offset + c] * scale;
                        });
}

void avg_pool_grad_cpu(const AvgPoolGrad& op, const cpu::Context& ctx) {
  const float* dy = ctx.data(op.dy);
  float* dx = filled(ctx, op.dx);
  const float scale = 1 / static_cast<float>(op.window.area());
  for_each_window_pixel(ctx, op.dx.shape, op.dy.shape, op.window,
                        [&](std::int64_t x_offset, std::int64_t y_offset, int /*position*/) {
                          for (int c = 0; c < op.dx.shape.c; ++c)
                            dx[x_offset + c] += dy[y_offset + c] * scale;
                        });
}

void avg_pool_vjp(const AvgPool& op, Backward& backward) {
  backward.emit(AvgPoolGrad{backward.grad(op.y), backward.new_grad(op.x), op.window});
}

void avg_pool_onnx(const AvgPool& op, OnnxWriter& onnx) {
  const OnnxWriter::Name x = onnx.get(op.x);
  if (op.window == whole_image(op.x.shape)) return onnx.set(op.y, onnx.node("GlobalAveragePool", {x}));
  onnx.set(op.y,
           onnx.node("AveragePool", {x}, OnnxWriter::with_window(op.window, {{"count_include_pad", 1}})));
}

const Registration avg_pool_registration([] {
  register_layer("avg_pool", [](LayerOptions& options) { return avg_pool(read_pool_window(options)); });
  register_layer(global_avg_pool());
  register_op<AvgPool>({.cpu = avg_pool_cpu,
                        .vjp = avg_pool_vjp,
                        .onnx = avg_pool_onnx,
                        .pad = pad_each_channel<&AvgPool::x, &AvgPool::y>});
  register_op<AvgPoolGrad>({.cpu = avg_pool_grad_cpu});
});

}  // namespace
}  // namespace gputrain::nn
