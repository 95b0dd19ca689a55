// Batch norm and bias, with what is fused to them, in the backward pass.
#include "nn/cuda/kernels/channel_tiles.cuh"

namespace gputrain::nn::cuda {
namespace {

constexpr int map_depth = 4;

__device__ unsigned load_mask(const std::uint8_t* mask, unsigned index) {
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
__global__ __launch_bounds__(block_threads, ReductionShape::blocks_per_multiprocessor) void gradient_sums(
    Tiles tiles, SumInputs<T, V> in, Pack<T, V>* dz, float* partials) {
  await_earlier_kernels();
  admit_next_kernel();
  struct Loaded {
    Pack<T, V> dy, other_dy, x;
    unsigned mask;
  };
  TwoSums<V> sums;
  if (tiles.has_pack()) {
    const auto mean = load_or(in.mean, tiles.pack(), 0);
    tiles.sweep<8 / sizeof(T), true>(
        [&](unsigned index) {
          return Loaded{in.dy[index], HasOther ? in.other_dy[index] : Pack<T, V>{},
                        in.x != nullptr ? in.x[index] : Pack<T, V>{}, load_mask(in.mask, index)};
        },
        [&](unsigned index, const Loaded& loaded) {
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

__global__ void finish_norm_gradient(Columns columns, const float* partials, const float* saved, float pixels,
                                     float* dgamma, float* dbeta, float* coefficients) {
  await_earlier_kernels();
  admit_next_kernel();
  const float2 sums = columns.totals<2>(partials);
  if (!columns.owns_total()) return;
  const unsigned c = columns.column();
  const float mean = saved[BatchNorm::saved_mean * columns.count + c];
  const float inverse_std = saved[BatchNorm::saved_inverse_std * columns.count + c];
  const float scale = saved[BatchNorm::saved_scale * columns.count + c];
  const float per_x = -scale * inverse_std * inverse_std * sums.y / pixels;
  dbeta[c] = sums.x;
  dgamma[c] = sums.y * inverse_std;
  coefficients[c] = scale;
  coefficients[columns.count + c] = per_x;
  coefficients[2 * columns.count + c] = -scale * sums.x / pixels - per_x * mean;
}

template <int V>
struct Coefficients {
  Pack<float, V> per_dz, per_x, constant;

  __device__ Coefficients(const Pack<float, V>* rows, const Tiles& tiles)
      : per_dz(load_or(rows, tiles.pack(), 1)),
        per_x(load_or(rows, tiles.packs + tiles.pack(), 0)),
        constant(load_or(rows, 2 * tiles.packs + tiles.pack(), 0)) {}

  __device__ float dx(int i, float dz, float x) const {
    return dz * per_dz[i] + (x * per_x[i] + constant[i]);
  }
};

template <class T, int V>
__global__ __launch_bounds__(block_threads) void norm_input_gradient(Tiles tiles, const Pack<T, V>* dy,
                                                                     const std::uint8_t* mask,
                                                                     const Pack<T, V>* x,
                                                                     const Pack<float, V>* rows,
                                                                     Pack<T, V>* dx) {
  await_earlier_kernels();
  admit_next_kernel();
  if (!tiles.has_pack()) return;
  struct Loaded {
    Pack<T, V> dy, x;
    unsigned mask;
  };
  const Coefficients<V> coefficients(rows, tiles);
  tiles.sweep<map_depth, false>(
      [&](unsigned index) {
        return Loaded{dy[index], x[index], load_mask(mask, index)};
      },
      [&](unsigned index, const Loaded& in) {
        dx[index] =
            Pack<T, V>::of([&](int i) { return coefficients.dx(i, masked(in.dy[i], in.mask, i), in.x[i]); });
      });
}

template <class T, int V>
struct Unpooling {
  Shape input, output;
  Window window;
  const Pack<T, V>*dy, *x;
  const Pack<std::uint8_t, V>* winners;
  const Pack<float, V>* coefficients;
  Pack<T, V>* dx;

  __device__ Pack<T, V> x_at(unsigned index) const { return x != nullptr ? x[index] : Pack<T, V>{}; }
};

template <class T, int V>
__device__ void add_where_won(float (&dz)[V], const Pack<std::uint8_t, V>& winner, int place,
                              const Pack<T, V>& dy) {
#pragma unroll
  for (int i = 0; i < V; ++i) {
    if (winner.values[i] == place) dz[i] += dy[i];
  }
}

// For any window: a thread makes one pack.
template <class T, int V>
__global__ void unpool(Tiles tiles, Unpooling<T, V> op) {
  await_earlier_kernels();
  const unsigned pixel = blockIdx.x * blockDim.y + threadIdx.y;
  if (!tiles.has_pack() || pixel >= tiles.pixels) return;
  float dz[V] = {};
  for_each_covering(Pixel::at(pixel, op.input), op.window, op.output, [&](unsigned covering, int place) {
    add_where_won(dz, op.winners[tiles.index(covering)], place, op.dy[tiles.index(covering)]);
  });
  const Coefficients<V> coefficients(op.coefficients, tiles);
  const Pack<T, V> x = op.x_at(tiles.index(pixel));
  op.dx[tiles.index(pixel)] = Pack<T, V>::of([&](int i) { return coefficients.dx(i, dz[i], x[i]); });
}

// For the usual windows, of Side 2 or 3 and stride 2. A thread makes the 2x2 cell of the padded input at
// which a window starts. That window covers it, and with Side 3 so do the edges of those above and to its
// left.
template <class T, int V, int Side>
__global__ __launch_bounds__(block_threads) void unpool_cells(Tiles tiles, Shape cells, Unpooling<T, V> op) {
  await_earlier_kernels();
  constexpr int reach = Side - 1;
  const unsigned index = blockIdx.x * blockDim.y + threadIdx.y;
  if (!tiles.has_pack() || index >= tiles.pixels) return;
  const Pixel cell = Pixel::at(index, cells);
  const auto pixel_at = [&](int corner) {
    return Pixel{cell.n, 2 * cell.y + corner / 2 - op.window.padding.h,
                 2 * cell.x + corner % 2 - op.window.padding.w};
  };

  Pack<T, V> x[4] = {}, dy[reach * reach] = {};
  Pack<std::uint8_t, V> winners[reach * reach] = {};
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
    winners[w] = op.winners[tiles.index(window.index(op.output))];
  }

  const Coefficients<V> coefficients(op.coefficients, tiles);
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) {
    float dz[V] = {};
#pragma unroll
    for (int w = 0; w < reach * reach; ++w) {
      const int row = corner / 2 + 2 * (w / reach);
      const int column = corner % 2 + 2 * (w % reach);
      if (row < Side && column < Side) add_where_won(dz, winners[w], row * Side + column, dy[w]);
    }
    if (!pixel_at(corner).is_inside(op.input)) continue;
    op.dx[tiles.index(pixel_at(corner).index(op.input))] =
        Pack<T, V>::of([&](int i) { return coefficients.dx(i, dz[i], x[corner][i]); });
  }
}

template <class T>
__global__ void column_sums(Columns columns, const T* x, float* sums) {
  await_earlier_kernels();
  const float total = columns.totals<1>(x).x;
  if (columns.owns_total()) sums[columns.column()] = total;
}

}  // namespace

void launch(const GradientSums& op, const Context& at) {
  const Tiles tiles = Tiles::of(op.dy.shape);
  for_pack(op.dy.type, op.dy.shape.c, [&]<class T, int V>() {
    using Values = Pack<T, V>;
    const SumInputs<T, V> in{at.of<Values>(op.dy), at.of<Values>(op.other_dy), at.of<Values>(op.x),
                             at.of<std::uint8_t>(op.mask), at.of<Pack<float, V>>(op.mean)};
    start(op.other_dy ? gradient_sums<T, V, true> : gradient_sums<T, V, false>,
          tiles.reduction_grid(op.partials), at.stream, tiles, in, at.of<Values>(op.dz), at.of(op.partials));
  });
}

void launch(const FinishNormGrad& op, const Context& at) {
  const Columns columns = Columns::of_partials(op.partials);
  start(finish_norm_gradient, columns.grid(), at.stream, columns, at.of(op.partials), at.of(op.saved),
        op.pixels > 0 ? static_cast<float>(op.pixels) : INFINITY, at.of(op.dgamma), at.of(op.dbeta),
        at.of(op.coefficients));
}

void launch(const NormInputGrad& op, const Context& at) {
  const Tiles tiles = Tiles::of(op.dx.shape);
  for_pack(op.dx.type, op.dx.shape.c, [&]<class T, int V>() {
    using Values = Pack<T, V>;
    start(norm_input_gradient<T, V>, tiles.map_grid(map_depth), at.stream, tiles, at.of<Values>(op.dy),
          at.of<std::uint8_t>(op.mask), at.of<Values>(op.x), at.of<Pack<float, V>>(op.coefficients),
          at.of<Values>(op.dx));
  });
}

void launch(const PooledInputGrad& op, const Context& at) {
  const Shape& input = op.dx.shape;
  const Window& window = op.window;
  const Shape cells{input.n, ceil_div(input.h + window.padding.h, 2), ceil_div(input.w + window.padding.w, 2),
                    input.c};
  const bool by_cells =
      window.stride == Extent{2, 2} && (window.kernel == Extent{2, 2} || window.kernel == Extent{3, 3});
  const Tiles tiles = Tiles::of(by_cells ? cells : input);
  for_pack(op.dx.type, input.c, [&]<class T, int V>() {
    using Values = Pack<T, V>;
    const Unpooling<T, V> unpooling{input,
                                    op.dy.shape,
                                    window,
                                    at.of<Values>(op.dy),
                                    at.of<Values>(op.x),
                                    at.of<Pack<std::uint8_t, V>>(op.winners),
                                    at.of<Pack<float, V>>(op.coefficients),
                                    at.of<Values>(op.dx)};
    if (!by_cells) return start(unpool<T, V>, tiles.map_grid(1), at.stream, tiles, unpooling);
    start(window.kernel.h == 2 ? unpool_cells<T, V, 2> : unpool_cells<T, V, 3>, tiles.map_grid(1), at.stream,
          tiles, cells, unpooling);
  });
}

void launch(const ColumnSums& op, const Context& at) {
  const Columns columns{static_cast<unsigned>(op.x.shape.pixels()), static_cast<unsigned>(op.x.shape.c)};
  for_type(op.x.type, [&]<class T>() {
    start(column_sums<T>, columns.grid(), at.stream, columns, at.of<T>(op.x), at.of(op.sums));
  });
}

}  // namespace gputrain::nn::cuda
