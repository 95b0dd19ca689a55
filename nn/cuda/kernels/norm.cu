// Batch norm and bias, with what is fused to them, in the forward pass.
#include "nn/cuda/kernels/channel_tiles.cuh"

namespace gputrain::nn::cuda {
namespace {

constexpr int map_depth = 4;

template <class T, int V>
struct AffineInput {
  const Pack<T, V>* x;
  const Pack<float, V>*scale, *shift;

  static AffineInput of(const Affine& affine, const Context& at) {
    return {at.of<Pack<T, V>>(affine.x), at.of<Pack<float, V>>(affine.scale),
            at.of<Pack<float, V>>(affine.shift)};
  }
};

template <int V>
__device__ std::uint8_t positive_bits(const Pack<float, V>& values) {
  unsigned bits = 0;
#pragma unroll
  for (int i = 0; i < V; ++i) bits |= values[i] > 0 ? 1U << i : 0;
  return bits;
}

template <class T, int V>
__global__ __launch_bounds__(block_threads, ReductionShape::blocks_per_multiprocessor) void channel_moments(
    Tiles tiles, const Pack<T, V>* x, float* partials) {
  await_earlier_kernels();
  admit_next_kernel();
  TwoSums<V> sums;
  if (tiles.has_pack()) {
    const Pack<T, V> first_pixel = x[tiles.pack()];
    const auto origin = Pack<float, V>::of([&](int i) { return first_pixel[i]; });
    tiles.sweep<16 / sizeof(T), true>([&](unsigned index) { return x[index]; },
                                      [&](unsigned, const Pack<T, V>& values) {
#pragma unroll
                                        for (int i = 0; i < V; ++i) {
                                          const float offset = values[i] - origin[i];
                                          sums.first[i] += offset;
                                          sums.second[i] += offset * offset;
                                        }
                                      });
  }
  sums.store_block_totals(tiles, partials);
}

struct NormChannels {
  const float *gamma, *beta;
  float *mean, *variance, *saved;
  float eps, share, pixels;
};

template <class T>
__global__ void finish_norm(Columns columns, const float* partials, const T* origin, NormChannels norm) {
  await_earlier_kernels();
  admit_next_kernel();
  const float2 sums = partials != nullptr ? columns.totals<2>(partials) : float2{};
  if (!columns.owns_total()) return;
  const unsigned c = columns.column();
  float mean, variance;
  if (partials != nullptr) {
    const float offset = sums.x / norm.pixels;
    mean = (origin != nullptr ? static_cast<float>(origin[c]) : 0) + offset;
    variance = relu(sums.y / norm.pixels - offset * offset);
    norm.mean[c] = mean * norm.share;
    norm.variance[c] = variance * (norm.share * norm.pixels / (norm.pixels - 1));
  } else {
    mean = norm.mean[c];
    variance = norm.variance[c];
  }
  const float inverse_std = 1 / sqrtf(variance + norm.eps);
  const float scale = norm.gamma[c] * inverse_std;
  norm.saved[BatchNorm::saved_mean * columns.count + c] = mean;
  norm.saved[BatchNorm::saved_inverse_std * columns.count + c] = inverse_std;
  norm.saved[BatchNorm::saved_scale * columns.count + c] = scale;
  norm.saved[BatchNorm::saved_shift * columns.count + c] = norm.beta[c] - mean * scale;
}

template <class T, int V, bool HasResidual>
__global__ __launch_bounds__(block_threads) void scale_shift(Tiles tiles, AffineInput<T, V> main,
                                                             AffineInput<T, V> residual, bool with_relu,
                                                             std::uint8_t* mask, Pack<T, V>* y) {
  await_earlier_kernels();
  admit_next_kernel();
  if (!tiles.has_pack()) return;
  struct Loaded {
    Pack<T, V> main, residual;
  };
  const auto scale = load_or(main.scale, tiles.pack(), 1);
  const auto main_shift = load_or(main.shift, tiles.pack(), 0);
  const auto residual_scale = load_or(HasResidual ? residual.scale : nullptr, tiles.pack(), 1);
  const auto residual_shift = load_or(HasResidual ? residual.shift : nullptr, tiles.pack(), 0);
  const auto shift = Pack<float, V>::of([&](int i) { return main_shift[i] + residual_shift[i]; });
  tiles.sweep<map_depth, false>(
      [&](unsigned index) {
        return Loaded{main.x[index], HasResidual ? residual.x[index] : Pack<T, V>{}};
      },
      [&](unsigned index, const Loaded& in) {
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
  Pack<std::uint8_t, V>* winners;
  std::uint8_t* mask;
  Pack<T, V>*picked, *y;
};

template <class T, int V, int Side>
__global__ __launch_bounds__(block_threads) void scale_shift_pool(Tiles tiles, AffineInput<T, V> main,
                                                                  Shape input, Shape output, Window window,
                                                                  bool with_relu, PoolOutputs<T, V> out) {
  await_earlier_kernels();
  const unsigned pixel = blockIdx.x * blockDim.y + threadIdx.y;
  if (!tiles.has_pack() || pixel >= tiles.pixels) return;
  const auto scale = load_or(main.scale, tiles.pack(), 1);
  const auto shift = load_or(main.shift, tiles.pack(), 0);
  auto best = Pack<float, V>::of([](int) { return -INFINITY; });
  float picked[V] = {};
  int winner[V] = {};
  for_each_covered<Side>(Pixel::at(pixel, output), window, input, [&](unsigned covered, int place) {
    const Pack<T, V> x = main.x[tiles.index(covered)];
#pragma unroll
    for (int i = 0; i < V; ++i) {
      const float value = x[i] * scale[i] + shift[i];
      if (!beats(value, best[i])) continue;
      best.values[i] = value;
      picked[i] = x[i];
      winner[i] = place;
    }
  });
  const unsigned index = tiles.index(pixel);
  out.y[index] = Pack<T, V>::of([&](int i) { return with_relu ? relu(best[i]) : best[i]; });
  if (out.mask != nullptr) out.mask[index] = positive_bits(best);
  if (out.picked != nullptr) out.picked[index] = Pack<T, V>::of([&](int i) { return picked[i]; });
  if (out.winners != nullptr) {
    out.winners[index] = Pack<std::uint8_t, V>::of(
        [&](int i) { return with_relu && best[i] <= 0 ? ScaleShiftPool::no_winner : winner[i]; });
  }
}

}  // namespace

void launch(const ChannelMoments& op, const Context& at) {
  const Tiles tiles = Tiles::of(op.x.shape);
  for_pack(op.x.type, op.x.shape.c, [&]<class T, int V>() {
    start(channel_moments<T, V>, tiles.reduction_grid(op.partials), at.stream, tiles, at.of<Pack<T, V>>(op.x),
          at.of(op.partials));
  });
}

void launch(const FinishNorm& op, const Context& at) {
  const BatchNorm& norm = op.norm;
  const Columns columns{static_cast<unsigned>(op.partials.shape.w), static_cast<unsigned>(norm.x.shape.c)};
  const NormChannels channels{
      at.of(norm.gamma), at.of(norm.beta), at.of(norm.mean), at.of(norm.variance),
      at.of(norm.saved), norm.eps,         norm.share,       static_cast<float>(norm.x.shape.pixels())};
  for_type(norm.x.type, [&]<class T>() {
    start(finish_norm<T>, columns.grid(), at.stream, columns, at.of(op.partials),
          op.from_zero ? nullptr : at.of<T>(norm.x), channels);
  });
}

void launch(const ScaleShift& op, const Context& at) {
  const Tiles tiles = Tiles::of(op.y.shape);
  for_pack(op.y.type, op.y.shape.c, [&]<class T, int V>() {
    start(op.residual.x ? scale_shift<T, V, true> : scale_shift<T, V, false>, tiles.map_grid(map_depth),
          at.stream, tiles, AffineInput<T, V>::of(op.main, at), AffineInput<T, V>::of(op.residual, at),
          op.relu, at.of<std::uint8_t>(op.mask), at.of<Pack<T, V>>(op.y));
  });
}

void launch(const ScaleShiftPool& op, const Context& at) {
  const Tiles tiles = Tiles::of(op.y.shape);
  const int side = std::max(op.window.kernel.h, op.window.kernel.w);
  for_pack(op.y.type, op.y.shape.c, [&]<class T, int V>() {
    const PoolOutputs<T, V> out{at.of<Pack<std::uint8_t, V>>(op.winners), at.of<std::uint8_t>(op.mask),
                                at.of<Pack<T, V>>(op.picked), at.of<Pack<T, V>>(op.y)};
    start(side <= 2   ? scale_shift_pool<T, V, 2>
          : side == 3 ? scale_shift_pool<T, V, 3>
                      : scale_shift_pool<T, V, 0>,
          tiles.map_grid(1), at.stream, tiles, AffineInput<T, V>::of(op.main, at), op.main.x.shape,
          op.y.shape, op.window, op.relu, out);
  });
}

}  // namespace gputrain::nn::cuda
