// The fused forward kernels: a scale and a shift for each channel, from a batch norm or a bias, together with
// the sum, ReLU or max pool that follows.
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

const Registration scale_shift_kernels([] { register_kernels(launch_scale_shift, launch_scale_shift_pool); });

}  // namespace
}  // namespace gputrain::nn::cuda
