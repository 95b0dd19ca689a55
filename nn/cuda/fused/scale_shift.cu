// The fused kernels of a scale and a shift for each channel, from a batch norm or a bias, together with the
// sum, ReLU or max pool that follows. In the backward kernels, dz is the gradient before the ReLU.
#include "nn/cuda/primitives/channel_tiles.cuh"
#include "nn/cuda/primitives/windows.cuh"

namespace gputrain::nn::cuda {
namespace {

// Returns a pack's byte of the ReLU mask.
template <int V>
__device__ std::uint8_t positive_bits(const Pack<float, V>& values) {
  unsigned bits = 0;
#pragma unroll
  for (int i = 0; i < V; ++i) bits |= values[i] > 0 ? 1U << i : 0;
  return bits;
}

template <class T, int V, bool HasResidual>
__global__ __launch_bounds__(block_threads) void scale_shift(ChannelTiles<V> tiles, AffineInput<T, V> main,
                                                             AffineInput<T, V> residual, bool with_relu,
                                                             std::uint8_t* mask, Pack<T, V>* y) {
  await_earlier_kernels();
  allow_next_kernel();
  if (!tiles.has_pack()) return;
  struct Loaded {
    Pack<T, V> main, residual;
  };
  const auto scale = load_or(main.scale, tiles.pack(), 1);
  const auto main_shift = load_or(main.shift, tiles.pack(), 0);
  const auto residual_scale = load_or(HasResidual ? residual.scale : nullptr, tiles.pack(), 1);
  const auto residual_shift = load_or(HasResidual ? residual.shift : nullptr, tiles.pack(), 0);
  const auto shift = Pack<float, V>::of([&](int i) { return main_shift[i] + residual_shift[i]; });
  tiles.template for_each_pack<loads_in_flight, false>(
      [&](auto index) {
        return Loaded{main.x[index], HasResidual ? residual.x[index] : Pack<T, V>{}};
      },
      [&](auto index, const Loaded& in) {
        const auto sum = Pack<float, V>::of([&](int i) {
          const float value = in.main[i] * scale[i] + shift[i];
          return HasResidual ? value + in.residual[i] * residual_scale[i] : value;
        });
        y[index] = Pack<T, V>::of([&](int i) { return with_relu ? relu(sum[i]) : sum[i]; });
        if (mask != nullptr) mask[index] = positive_bits(sum);
      });
}

template <class T, int V>
struct PoolOutputs {
  Pack<std::uint8_t, V>* argmax;
  std::uint8_t* mask;
  Pack<T, V>*x_at_max, *y;
};

// A thread computes one pack of the output. `Side` is as for for_each_input_pixel.
template <class T, int V, int Side>
__global__ __launch_bounds__(block_threads) void scale_shift_pool(ChannelTiles<V> tiles,
                                                                  AffineInput<T, V> main, Shape input,
                                                                  Shape output, Window window, bool with_relu,
                                                                  PoolOutputs<T, V> out) {
  await_earlier_kernels();
  const auto pixel = tiles.own_pixel();
  if (!tiles.has_pack() || pixel >= tiles.pixels) return;
  const auto scale = load_or(main.scale, tiles.pack(), 1);
  const auto shift = load_or(main.shift, tiles.pack(), 0);
  auto max_value = Pack<float, V>::of([](int) { return -INFINITY; });
  float x_at_max[V] = {};
  int position_of_max[V] = {};
  for_each_input_pixel<Side>(Pixel::at(pixel, output), window, input, [&](Index input_pixel, int position) {
    const Pack<T, V> x = main.x[tiles.index(input_pixel)];
#pragma unroll
    for (int i = 0; i < V; ++i) {
      const float value = x[i] * scale[i] + shift[i];
      if (!is_new_max(value, max_value[i])) continue;
      max_value.values[i] = value;
      x_at_max[i] = x[i];
      position_of_max[i] = position;
    }
  });
  const auto index = tiles.index(pixel);
  out.y[index] = Pack<T, V>::of([&](int i) { return with_relu ? relu(max_value[i]) : max_value[i]; });
  if (out.mask != nullptr) out.mask[index] = positive_bits(max_value);
  if (out.x_at_max != nullptr) out.x_at_max[index] = Pack<T, V>::of([&](int i) { return x_at_max[i]; });
  if (out.argmax != nullptr) {
    out.argmax[index] = Pack<std::uint8_t, V>::of([&](int i) {
      return with_relu && max_value[i] <= 0 ? ScaleShiftPool::no_argmax : position_of_max[i];
    });
  }
}

void launch_scale_shift(const ScaleShift& op, const Context& ctx) {
  dispatch_tiles(op.y.type, op.y.shape, [&]<class T, int V>(ChannelTiles<V> tiles) {
    launch(op.residual.x ? scale_shift<T, V, true> : scale_shift<T, V, false>,
           tiles.elementwise_grid(loads_in_flight), ctx, tiles, AffineInput<T, V>::of(op.main, ctx),
           AffineInput<T, V>::of(op.residual, ctx), op.relu, op.mask, op.y);
  });
}

void launch_scale_shift_pool(const ScaleShiftPool& op, const Context& ctx) {
  const int side = std::max(op.window.kernel.h, op.window.kernel.w);
  dispatch_tiles(op.y.type, op.y.shape, [&]<class T, int V>(ChannelTiles<V> tiles) {
    const PoolOutputs<T, V> out{ctx.data<Pack<std::uint8_t, V>>(op.argmax), ctx.data<std::uint8_t>(op.mask),
                                ctx.data<Pack<T, V>>(op.x_at_max), ctx.data<Pack<T, V>>(op.y)};
    launch(side <= 2   ? scale_shift_pool<T, V, 2>
           : side == 3 ? scale_shift_pool<T, V, 3>
                       : scale_shift_pool<T, V, 0>,
           tiles.elementwise_grid(1), ctx, tiles, AffineInput<T, V>::of(op.main, ctx), op.main.x.shape,
           op.y.shape, op.window, op.relu, out);
  });
}

__device__ unsigned load_mask(const std::uint8_t* mask, Index index) {
  return mask != nullptr ? mask[index] : 0xff;
}
__device__ float masked(float value, unsigned mask, int i) { return (mask >> i & 1) != 0 ? value : 0; }

template <class T, int V>
struct SumInputs {
  const Pack<T, V>*dy, *other_dy, *x;
  const std::uint8_t* mask;
  const Pack<float, V>* mean;
};

template <class T, int V, bool HasOther>
__global__ __launch_bounds__(block_threads, ReductionGeometry::blocks_per_multiprocessor) void gradient_sums(
    ChannelTiles<V> tiles, SumInputs<T, V> in, Pack<T, V>* dz, float* partials) {
  await_earlier_kernels();
  allow_next_kernel();
  struct Loaded {
    Pack<T, V> dy, other_dy, x;
    unsigned mask;
  };
  TwoSums<V> sums;
  if (tiles.has_pack()) {
    const auto mean = load_or(in.mean, tiles.pack(), 0);
    tiles.template for_each_pack<8 / sizeof(T), true>(
        [&](auto index) {
          return Loaded{in.dy[index], HasOther ? in.other_dy[index] : Pack<T, V>{},
                        in.x != nullptr ? in.x[index] : Pack<T, V>{}, load_mask(in.mask, index)};
        },
        [&](auto index, const Loaded& loaded) {
          const auto gradient = Pack<float, V>::of([&](int i) {
            return masked(HasOther ? loaded.dy[i] + loaded.other_dy[i] : loaded.dy[i], loaded.mask, i);
          });
#pragma unroll
          for (int i = 0; i < V; ++i) {
            sums.first[i] += gradient[i];
            sums.second[i] += gradient[i] * (loaded.x[i] - mean[i]);
          }
          if (dz != nullptr) dz[index] = Pack<T, V>::of([&](int i) { return gradient[i]; });
        });
  }
  sums.store_block_totals(tiles, partials);
}

template <class T, int V>
__global__ __launch_bounds__(block_threads) void norm_input_grad(ChannelTiles<V> tiles, const Pack<T, V>* dy,
                                                                 const std::uint8_t* mask,
                                                                 const Pack<T, V>* x,
                                                                 const Pack<float, V>* rows, Pack<T, V>* dx) {
  await_earlier_kernels();
  allow_next_kernel();
  if (!tiles.has_pack()) return;
  struct Loaded {
    Pack<T, V> dy, x;
    unsigned mask;
  };
  const Coefficients<V> coefficients(rows, tiles);
  tiles.template for_each_pack<loads_in_flight, false>(
      [&](auto index) {
        return Loaded{dy[index], x[index], load_mask(mask, index)};
      },
      [&](auto index, const Loaded& in) {
        dx[index] =
            Pack<T, V>::of([&](int i) { return coefficients.dx(i, masked(in.dy[i], in.mask, i), in.x[i]); });
      });
}

template <class T, int V>
struct PoolGradOperands {
  Shape input, output;
  Window window;
  const Pack<T, V>*dy, *x;
  const Pack<std::uint8_t, V>* argmax;
  const Pack<float, V>* coefficients;
  Pack<T, V>* dx;

  __device__ Pack<T, V> x_at(Index index) const { return x != nullptr ? x[index] : Pack<T, V>{}; }
};

template <class T, int V>
__device__ void add_where_max(float (&dz)[V], const Pack<std::uint8_t, V>& position_of_max, int position,
                              const Pack<T, V>& dy) {
#pragma unroll
  for (int i = 0; i < V; ++i) {
    if (position_of_max.values[i] == position) dz[i] += dy[i];
  }
}

// This kernel serves any window. A thread computes one pack of dx.
template <class T, int V>
__global__ void pooled_input_grad(ChannelTiles<V> tiles, PoolGradOperands<T, V> op) {
  await_earlier_kernels();
  const auto pixel = tiles.own_pixel();
  if (!tiles.has_pack() || pixel >= tiles.pixels) return;
  float dz[V] = {};
  for_each_output_pixel(
      Pixel::at(pixel, op.input), op.window, op.output, [&](Index output_pixel, int position) {
        add_where_max(dz, op.argmax[tiles.index(output_pixel)], position, op.dy[tiles.index(output_pixel)]);
      });
  const Coefficients<V> coefficients(op.coefficients, tiles);
  const Pack<T, V> x = op.x_at(tiles.index(pixel));
  op.dx[tiles.index(pixel)] = Pack<T, V>::of([&](int i) { return coefficients.dx(i, dz[i], x[i]); });
}

// This faster kernel serves the usual windows, with a side of 2 or 3 and a stride of 2. A thread computes the
// 2x2 cell of the padded input at which a window starts. That window covers the cell, and if the side is 3,
// so do the edges of the windows above it and to its left.
template <class T, int V, int Side>
__global__ __launch_bounds__(block_threads) void pooled_input_grad_by_cells(ChannelTiles<V> tiles,
                                                                            Shape cells,
                                                                            PoolGradOperands<T, V> op) {
  await_earlier_kernels();
  constexpr int reach = Side - 1;
  const auto index = tiles.own_pixel();
  if (!tiles.has_pack() || index >= tiles.pixels) return;
  const Pixel cell = Pixel::at(index, cells);
  const auto pixel_at = [&](int corner) {
    return Pixel{cell.n, 2 * cell.y + corner / 2 - op.window.padding.h,
                 2 * cell.x + corner % 2 - op.window.padding.w};
  };

  Pack<T, V> x[4] = {}, dy[reach * reach] = {};
  Pack<std::uint8_t, V> argmax[reach * reach] = {};
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) {
    if (pixel_at(corner).is_inside(op.input))
      x[corner] = op.x_at(tiles.index(pixel_at(corner).index(op.input)));
  }
#pragma unroll
  for (int w = 0; w < reach * reach; ++w) {
    const Pixel window{cell.n, cell.y - w / reach, cell.x - w % reach};
    if (!window.is_inside(op.output)) continue;
    dy[w] = op.dy[tiles.index(window.index(op.output))];
    argmax[w] = op.argmax[tiles.index(window.index(op.output))];
  }

  const Coefficients<V> coefficients(op.coefficients, tiles);
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) {
    float dz[V] = {};
#pragma unroll
    for (int w = 0; w < reach * reach; ++w) {
      const int row = corner / 2 + 2 * (w / reach);
      const int column = corner % 2 + 2 * (w % reach);
      if (row < Side && column < Side) add_where_max(dz, argmax[w], row * Side + column, dy[w]);
    }
    if (!pixel_at(corner).is_inside(op.input)) continue;
    op.dx[tiles.index(pixel_at(corner).index(op.input))] =
        Pack<T, V>::of([&](int i) { return coefficients.dx(i, dz[i], x[corner][i]); });
  }
}

template <class T>
__global__ void column_sums(ColumnReduction columns, const T* x, float* sums) {
  await_earlier_kernels();
  const float total = columns.totals<1>(x).x;
  if (columns.owns_total()) sums[columns.column()] = total;
}

void launch_gradient_sums(const GradientSums& op, const Context& ctx) {
  dispatch_tiles(op.dy.type, op.dy.shape, [&]<class T, int V>(ChannelTiles<V> tiles) {
    using Values = Pack<T, V>;
    const SumInputs<T, V> in{ctx.data<Values>(op.dy), ctx.data<Values>(op.other_dy), ctx.data<Values>(op.x),
                             ctx.data<std::uint8_t>(op.mask), ctx.data<Pack<float, V>>(op.mean)};
    launch(op.other_dy ? gradient_sums<T, V, true> : gradient_sums<T, V, false>,
           tiles.reduction_grid(op.partials), ctx, tiles, in, op.dz, op.partials);
  });
}

void launch_norm_input_grad(const NormInputGrad& op, const Context& ctx) {
  dispatch_tiles(op.dx.type, op.dx.shape, [&]<class T, int V>(ChannelTiles<V> tiles) {
    launch(norm_input_grad<T, V>, tiles.elementwise_grid(loads_in_flight), ctx, tiles, op.dy, op.mask, op.x,
           op.coefficients, op.dx);
  });
}

void launch_pooled_input_grad(const PooledInputGrad& op, const Context& ctx) {
  const Shape& input = op.dx.shape;
  const Window& window = op.window;
  const Shape cells{input.n, ceil_div(input.h + window.padding.h, 2), ceil_div(input.w + window.padding.w, 2),
                    input.c};
  const bool by_cells =
      window.stride == Extent{2, 2} && (window.kernel == Extent{2, 2} || window.kernel == Extent{3, 3});
  dispatch_pack(op.dx.type, input.c, [&]<class T, int V>() {
    const auto tiles = ChannelTiles<V>::of(by_cells ? cells : input);
    using Values = Pack<T, V>;
    const PoolGradOperands<T, V> operands{input,
                                          op.dy.shape,
                                          window,
                                          ctx.data<Values>(op.dy),
                                          ctx.data<Values>(op.x),
                                          ctx.data<Pack<std::uint8_t, V>>(op.argmax),
                                          ctx.data<Pack<float, V>>(op.coefficients),
                                          ctx.data<Values>(op.dx)};
    if (!by_cells) return launch(pooled_input_grad<T, V>, tiles.elementwise_grid(1), ctx, tiles, operands);
    launch(window.kernel.h == 2 ? pooled_input_grad_by_cells<T, V, 2> : pooled_input_grad_by_cells<T, V, 3>,
           tiles.elementwise_grid(1), ctx, tiles, cells, operands);
  });
}

void launch_column_sums(const ColumnSums& op, const Context& ctx) {
  const ColumnReduction columns{static_cast<unsigned>(op.x.shape.pixels()),
                                static_cast<unsigned>(op.x.shape.c)};
  dispatch_type(op.x.type,
                [&]<class T>() { launch(column_sums<T>, columns.grid(), ctx, columns, op.x, op.sums); });
}

const Registration scale_shift_kernels([] {
  register_kernels(launch_scale_shift, launch_scale_shift_pool, launch_gradient_sums, launch_norm_input_grad,
                   launch_pooled_input_grad, launch_column_sums);
});

}  // namespace
}  // namespace gputrain::nn::cuda
