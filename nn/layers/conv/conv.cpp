// conv: a two-dimensional convolution. On a GPU it goes to cuDNN or cuBLASLt, through
// nn/cuda/backend/lower.cpp.
#include <fmt/format.h>

#include <algorithm>

#include "nn/cpu/depthwise.hpp"
#include "nn/cpu/linalg.hpp"
#include "nn/graph/layer_ops.hpp"
#include "nn/layers/layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {

Layer conv(const ConvOptions& options) {
  return {"conv", [options](Builder& builder, const Value& input) -> Value {
            const Tensor x = builder.require_image(input);
            const Window& window = options.window;
            const int channels = options.channels.value_or(builder.options().output.c);
            if (x.shape.c % options.groups != 0 || channels % options.groups != 0) {
              builder.fail(
                  fmt::format("conv cannot split {} input and {} output channels into {} groups\nuse "
                              "a `groups` that divides both",
                              x.shape.c, channels, options.groups));
            }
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

namespace {

Layer read_conv(LayerOptions& options) {
  if (!options.is_map()) options.fail_as_not(LayerOptions::whole, "a map like {channels: 32, kernel: 3}");
  options.allow({"channels", "kernel", "stride", "padding", "dilation", "groups", "bias"});
  return conv({options.width("channels"),
               {options.extent("kernel", 1), options.extent("stride", 1, Extent{}),
                options.extent("padding", 0, Extent{0, 0}), options.extent("dilation", 1, Extent{})},
               options.integer("groups", width_range, 1),
               options.flag("bias", true)});
}

// The CPU computes a convolution as matrix products (im2col), one for each tile. A tile is a run of output
// pixels of one group, few enough for its patches to stay in the cache.
struct ConvTile {
  std::int64_t first_pixel;
  int group;
  cpu::Matrix patches;  // A row for each pixel, with the inputs under its window.
  int thread;
};

class Im2Col {
 public:
  Im2Col(const Shape& input, const Shape& weight, const Shape& output, const Window& window)
      : input_(input), weight_(weight), output_(output), window_(window), groups_(input.c / weight.c) {}

  // Each thread gets whole samples, so that no two threads write the same input gradient.
  template <class Visit>
  void for_each_tile(const cpu::Threads& threads, Visit visit) const {
    constexpr std::int64_t tile_pixels = 512;
    const std::int64_t area = std::int64_t{output_.h} * output_.w;
    threads.split(
        output_.n, area * weight_.size() / 8 + 1, [&](std::int64_t begin, std::int64_t end, int thread) {
          cpu::AlignedMemory patches(std::min(tile_pixels, (end - begin) * area) * weight_.sample_size() *
                                     sizeof(float));
          for (std::int64_t pixel = begin * area; pixel < end * area; pixel += tile_pixels) {
            const std::int64_t pixels = std::min(tile_pixels, end * area - pixel);
            for (int group = 0; group < groups_; ++group)
              visit(ConvTile{pixel, group, {patches.data<float>(), pixels, weight_.sample_size()}, thread});
          }
        });
  }

  void gather_patches(const float* input, const ConvTile& tile) const {
    float* patches = tile.patches.data;
    std::fill_n(patches, tile.patches.rows * tile.patches.columns, 0);
    for_each_tap(tile, [&](std::int64_t in_input, std::int64_t in_patches) {
      for (int c = 0; c < weight_.c; ++c) patches[in_patches + c] = input[in_input + c];
    });
  }

  void scatter_add_patches(const ConvTile& tile, float* input) const {
    for_each_tap(tile, [&](std::int64_t in_input, std::int64_t in_patches) {
      for (int c = 0; c < weight_.c; ++c) input[in_input + c] += tile.patches.data[in_patches + c];
    });
  }

  // Returns the group's part of the weight, with a row for each output channel.
  cpu::Matrix filters(float* weight, const ConvTile& tile) const {
    return {weight + weight_.size() / groups_ * tile.group, weight_.n / groups_, weight_.sample_size()};
  }

  // Returns the tile's part of the output, with a row for each pixel.
  cpu::Matrix outputs(float* output, const ConvTile& tile) const {
    const std::int64_t channels = output_.c / groups_;
    return {output + tile.first_pixel * output_.c + tile.group * channels, tile.patches.rows, channels,
            output_.c};
  }

 private:
  // Calls visit(offset in the input, offset in the patches) for each input pixel under each window.
  template <class Visit>
  void for_each_tap(const ConvTile& tile, Visit visit) const {
    const int area = output_.h * output_.w;
    for (std::int64_t row = 0; row < tile.patches.rows; ++row) {
      const std::int64_t sample = (tile.first_pixel + row) / area;
      const auto pixel = static_cast<int>((tile.first_pixel + row) % area);
      const int top = pixel / output_.w * window_.stride.h - window_.padding.h;
      const int left = pixel % output_.w * window_.stride.w - window_.padding.w;
      for (int i = 0; i < weight_.h; ++i) {
        const int y = top + i * window_.dilation.h;
        if (y < 0 || y >= input_.h) continue;
        for (int j = 0; j < weight_.w; ++j) {
          const int x = left + j * window_.dilation.w;
          if (x < 0 || x >= input_.w) continue;
          visit(((sample * input_.h + y) * input_.w + x) * input_.c + std::int64_t{tile.group} * weight_.c,
                ((row * weight_.h + i) * weight_.w + j) * weight_.c);
        }
      }
    }
  }

  Shape input_, weight_, output_;
  Window window_;
  int groups_;
};

void conv_cpu(const Conv& op, const cpu::Context& ctx) {
  if (is_depthwise(op.x.shape, op.weight.shape)) return cpu::depthwise(op, ctx);
  const Im2Col im2col(op.x.shape, op.weight.shape, op.y.shape, op.window);
  im2col.for_each_tile(*ctx.threads, [&](const ConvTile& tile) {
    im2col.gather_patches(ctx.data(op.x), tile);
    matmul(tile.patches, im2col.filters(ctx.data(op.weight), tile).transposed(),
           im2col.outputs(ctx.data(op.y), tile));
  });
}

void conv_input_grad_cpu(const ConvInputGrad& op, const cpu::Context& ctx) {
  if (is_depthwise(op.dx.shape, op.weight.shape)) return cpu::depthwise(op, ctx);
  const Im2Col im2col(op.dx.shape, op.weight.shape, op.dy.shape, op.window);
  std::fill_n(ctx.data(op.dx), op.dx.size(), 0);
  im2col.for_each_tile(*ctx.threads, [&](const ConvTile& tile) {
    matmul(im2col.outputs(ctx.data(op.dy), tile), im2col.filters(ctx.data(op.weight), tile), tile.patches);
    im2col.scatter_add_patches(tile, ctx.data(op.dx));
  });
}

// Each thread sums into a gradient of its own, and those are then added in order.
void conv_weight_grad_cpu(const ConvWeightGrad& op, const cpu::Context& ctx) {
  if (is_depthwise(op.x.shape, op.dweight.shape)) return cpu::depthwise(op, ctx);
  const Im2Col im2col(op.x.shape, op.dweight.shape, op.dy.shape, op.window);
  const std::int64_t size = op.dweight.size();
  const int threads = ctx.threads->count();
  cpu::AlignedMemory memory(threads * op.dweight.bytes());
  auto* by_thread = memory.data<float>();
  im2col.for_each_tile(*ctx.threads, [&](const ConvTile& tile) {
    im2col.gather_patches(ctx.data(op.x), tile);
    matmul(im2col.outputs(ctx.data(op.dy), tile).transposed(), tile.patches,
           im2col.filters(by_thread + tile.thread * size, tile), cpu::Store::add);
  });
  ctx.fill(op.dweight, [=](std::int64_t i) {
    float sum = 0;
    for (int thread = 0; thread < threads; ++thread) sum += by_thread[thread * size + i];
    return sum;
  });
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

void pad_conv(const Conv& op, Padding& padding) {
  const bool is_dense = op.weight.shape.c == op.x.shape.c;
  if (!is_dense && !is_depthwise(op.x.shape, op.weight.shape)) return padding.emit_plain(op);
  // A dense convolution on fewer than 8 channels is unfolded instead, which wastes less.
  const bool pads_x =
      padding.is_padded(op.x) || (padding.is_worth_padding(op.x) && (!is_dense || op.x.shape.c > 8));
  const bool pads_y = is_dense ? padding.is_worth_padding(op.y) : pads_x;
  const Tensor x = pads_x ? padding.input(op.x) : padding.plain(op.x);
  const Tensor y = pads_y ? padding.output(op.y) : op.y;
  padding.emit(Conv{x, padding.weight(op.weight, y.shape.c, is_dense ? x.shape.c : 1), y, op.window});
}

const Registration conv_registration([] {
  register_layer("conv", read_conv);
  register_op<Conv>({.cpu = conv_cpu, .vjp = conv_vjp, .onnx = conv_onnx, .pad = pad_conv});
  register_op<ConvInputGrad>({.cpu = conv_input_grad_cpu});
  register_op<ConvWeightGrad>({.cpu = conv_weight_grad_cpu});
});

}  // namespace
}  // namespace gputrain::nn
