// max_pool, avg_pool and global_avg_pool: take the largest value or the mean of each window, or the mean of
// the whole image, channel by channel.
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

Layer max_pool(const Window& window) {
  return {"max_pool", [window](Builder& builder, const Value& input) -> Value {
            const Tensor x = builder.require_image(input);
            const Tensor y = builder.new_tensor(builder.window_output_shape(window, x.shape, x.shape.c));
            builder.emit(MaxPool{x, builder.new_tensor(y.shape, DType::i32), y, window});
            return {y};
          }};
}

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

Window read_pool_window(LayerOptions& options) {
  options.allow({"kernel", "stride", "padding"}, "kernel");
  const Extent kernel = options.extent("kernel", 1);
  const Window window{kernel, options.extent("stride", 1, kernel),
                      options.extent("padding", 0, Extent{0, 0})};
  if (2 * window.padding.h > kernel.h || 2 * window.padding.w > kernel.w)
    options.fail("padding", "must be at most half the kernel");
  return window;
}

void max_pool_cpu(const MaxPool& op, const cpu::Context& ctx) {
  const float* x = ctx.data(op.x);
  float* y = filled(ctx, op.y, -INFINITY);
  auto* argmax = ctx.data<int>(op.argmax);
  for_each_window_pixel(
      ctx, op.x.shape, op.y.shape, op.window,
      [=, channels = op.x.shape.c](std::int64_t x_offset, std::int64_t y_offset, int position) {
        for (int c = 0; c < channels; ++c) {
          const bool is_max = is_new_max(x[x_offset + c], y[y_offset + c]);
          y[y_offset + c] = is_max ? x[x_offset + c] : y[y_offset + c];
          argmax[y_offset + c] = is_max ? position : argmax[y_offset + c];
        }
      });
}

void max_pool_grad_cpu(const MaxPoolGrad& op, const cpu::Context& ctx) {
  const float* dy = ctx.data(op.dy);
  float* dx = filled(ctx, op.dx);
  const auto* argmax = ctx.data<int>(op.argmax);
  for_each_window_pixel(ctx, op.dx.shape, op.dy.shape, op.window,
                        [&](std::int64_t x_offset, std::int64_t y_offset, int position) {
                          for (int c = 0; c < op.dx.shape.c; ++c)
                            dx[x_offset + c] +=
                                dy[y_offset + c] * static_cast<float>(argmax[y_offset + c] == position);
                        });
}

void max_pool_vjp(const MaxPool& op, Backward& backward) {
  backward.emit(MaxPoolGrad{backward.grad(op.y), op.argmax, backward.new_grad(op.x), op.window});
}

void max_pool_onnx(const MaxPool& op, OnnxWriter& onnx) {
  onnx.set(op.y, onnx.node("MaxPool", {onnx.get(op.x)}, OnnxWriter::with_window(op.window)));
}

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

const Registration pool_registration([] {
  register_layer("max_pool", [](LayerOptions& options) { return max_pool(read_pool_window(options)); });
  register_layer("avg_pool", [](LayerOptions& options) { return avg_pool(read_pool_window(options)); });
  register_layer(global_avg_pool());
  register_op<MaxPool>({.cpu = max_pool_cpu,
                        .vjp = max_pool_vjp,
                        .onnx = max_pool_onnx,
                        .pad = pad_each_channel<&MaxPool::x, &MaxPool::argmax, &MaxPool::y>});
  register_op<MaxPoolGrad>({.cpu = max_pool_grad_cpu});
  register_op<AvgPool>({.cpu = avg_pool_cpu,
                        .vjp = avg_pool_vjp,
                        .onnx = avg_pool_onnx,
                        .pad = pad_each_channel<&AvgPool::x, &AvgPool::y>});
  register_op<AvgPoolGrad>({.cpu = avg_pool_grad_cpu});
});

}  // namespace
}  // namespace gputrain::nn
