// The CPU kernels of convolutions. Most become matrix products. A depthwise one would be a tiny product for
// each channel, so it is a plain loop over the channels instead.
#include <algorithm>

#include "nn/cpu/kernel.hpp"
#include "nn/cpu/linalg.hpp"
#include "nn/graph/layer_ops.hpp"

namespace gputrain::nn::cpu {
namespace {

// The offsets of an input pixel, of the weights that multiply it, and of the output pixel that gets the
// product. The weights have their channels last.
struct Tap {
  std::int64_t input, weight, output;
  int thread;
};

// Each thread gets whole samples, so that no two threads write the same input gradient.
template <class Visit>
void for_each_tap(const Context& ctx, const Shape& input, const Shape& output, const Window& window,
                  Visit visit) {
  ctx.threads->split(
      output.n, output.sample_size() * window.area(), [&](std::int64_t begin, std::int64_t end, int thread) {
        for (std::int64_t row = begin * output.h; row < end * output.h; ++row) {
          for (int tap = 0; tap < window.area(); ++tap) {
            const int y = static_cast<int>(row % output.h) * window.stride.h - window.padding.h +
                          tap / window.kernel.w * window.dilation.h;
            if (y < 0 || y >= input.h) continue;
            const std::int64_t input_row = row / output.h * input.h + y;
            const int left = tap % window.kernel.w * window.dilation.w - window.padding.w;
            for (int column = 0, x = left; column < output.w && x < input.w; ++column, x += window.stride.w) {
              if (x >= 0)
                visit(Tap{(input_row * input.w + x) * input.c, std::int64_t{tap} * input.c,
                          (row * output.w + column) * input.c, thread});
            }
          }
        }
      });
}

// Returns where value i of a weight lies if its channels come last.
std::int64_t channels_last_index(std::int64_t i, const Shape& weight) {
  return i % weight.sample_size() * weight.n + i / weight.sample_size();
}

std::vector<float> with_channels_last(const Tensor& weight, const Context& ctx) {
  std::vector<float> moved(weight.size());
  for (std::int64_t i = 0; i < weight.size(); ++i)
    moved[channels_last_index(i, weight.shape)] = ctx.data(weight)[i];
  return moved;
}

inline void add_products(const float* a, const float* b, int count, float* __restrict sums) {
  for (int i = 0; i < count; ++i) sums[i] += a[i] * b[i];
}

void depthwise(const Conv& op, const Context& ctx) {
  const std::vector<float> weight = with_channels_last(op.weight, ctx);
  std::fill_n(ctx.data(op.y), op.y.size(), 0);
  for_each_tap(ctx, op.x.shape, op.y.shape, op.window,
               [&, x = ctx.data(op.x), y = ctx.data(op.y)](const Tap& tap) {
                 add_products(x + tap.input, &weight[tap.weight], op.x.shape.c, y + tap.output);
               });
}

void depthwise(const ConvInputGrad& op, const Context& ctx) {
  const std::vector<float> weight = with_channels_last(op.weight, ctx);
  std::fill_n(ctx.data(op.dx), op.dx.size(), 0);
  for_each_tap(ctx, op.dx.shape, op.dy.shape, op.window,
               [&, dy = ctx.data(op.dy), dx = ctx.data(op.dx)](const Tap& tap) {
                 add_products(dy + tap.output, &weight[tap.weight], op.dx.shape.c, dx + tap.input);
               });
}

// Each thread sums into a gradient of its own, and those are then added in order.
void depthwise(const ConvWeightGrad& op, const Context& ctx) {
  std::vector by_thread(ctx.threads->count(), std::vector<float>(op.dweight.size()));
  for_each_tap(
      ctx, op.x.shape, op.dy.shape, op.window, [&, x = ctx.data(op.x), dy = ctx.data(op.dy)](const Tap& tap) {
        add_products(x + tap.input, dy + tap.output, op.x.shape.c, &by_thread[tap.thread][tap.weight]);
      });
  ctx.fill(op.dweight, [&](std::int64_t i) {
    float sum = 0;
    for (const std::vector<float>& sums : by_thread) sum += sums[channels_last_index(i, op.dweight.shape)];
    return sum;
  });
}

// Any other convolution is computed as matrix products (im2col), one for each tile. A tile is a run of output
// pixels of one group, few enough for its patches to stay in the cache.
struct ConvTile {
  std::int64_t first_pixel;
  int group;
  Matrix patches;  // A row for each pixel, with the inputs under its window.
  int thread;
};

class Im2Col {
 public:
  Im2Col(const Shape& input, const Shape& weight, const Shape& output, const Window& window)
      : input_(input), weight_(weight), output_(output), window_(window), groups_(input.c / weight.c) {}

  // Each thread gets whole samples, so that no two threads write the same input gradient.
  template <class Visit>
  void for_each_tile(const Threads& threads, Visit visit) const {
    constexpr std::int64_t tile_pixels = 512;
    const std::int64_t area = std::int64_t{output_.h} * output_.w;
    threads.split(
        output_.n, area * weight_.size() / 8 + 1, [&](std::int64_t begin, std::int64_t end, int thread) {
          AlignedMemory patches(std::min(tile_pixels, (end - begin) * area) * weight_.sample_size() *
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
  Matrix filters(float* weight, const ConvTile& tile) const {
    return {weight + weight_.size() / groups_ * tile.group, weight_.n / groups_, weight_.sample_size()};
  }

  // Returns the tile's part of the output, with a row for each pixel.
  Matrix outputs(float* output, const ConvTile& tile) const {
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

void conv_cpu(const Conv& op, const Context& ctx) {
  if (is_depthwise(op.x.shape, op.weight.shape)) return depthwise(op, ctx);
  const Im2Col im2col(op.x.shape, op.weight.shape, op.y.shape, op.window);
  im2col.for_each_tile(*ctx.threads, [&](const ConvTile& tile) {
    im2col.gather_patches(ctx.data(op.x), tile);
    matmul(tile.patches, im2col.filters(ctx.data(op.weight), tile).transposed(),
           im2col.outputs(ctx.data(op.y), tile));
  });
}

void conv_input_grad_cpu(const ConvInputGrad& op, const Context& ctx) {
  if (is_depthwise(op.dx.shape, op.weight.shape)) return depthwise(op, ctx);
  const Im2Col im2col(op.dx.shape, op.weight.shape, op.dy.shape, op.window);
  std::fill_n(ctx.data(op.dx), op.dx.size(), 0);
  im2col.for_each_tile(*ctx.threads, [&](const ConvTile& tile) {
    matmul(im2col.outputs(ctx.data(op.dy), tile), im2col.filters(ctx.data(op.weight), tile), tile.patches);
    im2col.scatter_add_patches(tile, ctx.data(op.dx));
  });
}

// Each thread sums into a gradient of its own, and those are then added in order.
void conv_weight_grad_cpu(const ConvWeightGrad& op, const Context& ctx) {
  if (is_depthwise(op.x.shape, op.dweight.shape)) return depthwise(op, ctx);
  const Im2Col im2col(op.x.shape, op.dweight.shape, op.dy.shape, op.window);
  const std::int64_t size = op.dweight.size();
  const int threads = ctx.threads->count();
  AlignedMemory memory(threads * op.dweight.bytes());
  auto* by_thread = memory.data<float>();
  im2col.for_each_tile(*ctx.threads, [&](const ConvTile& tile) {
    im2col.gather_patches(ctx.data(op.x), tile);
    matmul(im2col.outputs(ctx.data(op.dy), tile).transposed(), tile.patches,
           im2col.filters(by_thread + tile.thread * size, tile), Store::add);
  });
  ctx.fill(op.dweight, [=](std::int64_t i) {
    float sum = 0;
    for (int thread = 0; thread < threads; ++thread) sum += by_thread[thread * size + i];
    return sum;
  });
}

const Registration convolution_kernels([] {
  register_kernels(conv_cpu, conv_input_grad_cpu, conv_weight_grad_cpu);
});

}  // namespace
}  // namespace gputrain::nn::cpu
