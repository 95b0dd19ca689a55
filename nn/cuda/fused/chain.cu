// The kernels of a Chain, with the sum or the pool that follows it, and of its gradient. dz is the gradient
// of the result of the chain's head.
#include "nn/cuda/primitives/channel_tiles.cuh"
#include "nn/cuda/primitives/windows.cuh"

namespace gputrain::nn::cuda {
namespace {

// Kernels take this as a __grid_constant__. Each thread would otherwise copy it to memory, to index the
// steps.
template <class T, int V>
struct ChainInput {
  AffineInput<T, V> head;
  const RandomKey* keys;
  Shape shape;
  PointwiseRun run;

  static ChainInput of(const Chain& chain, const Shape& shape, const Context& ctx) {
    return {AffineInput<T, V>::of(chain.head, ctx), ctx.data<RandomKey>(chain.keys), shape, chain.run};
  }
};

// Keeps the scale and the shift of one thread's channels in its registers.
template <class T, int V>
struct ChainOfThread {
  const ChainInput<T, V>& input;
  const ChannelTiles<V>& tiles;
  Pack<float, V> scale, shift;

  __device__ ChainOfThread(const ChainInput<T, V>& input, const ChannelTiles<V>& tiles)
      : input(input),
        tiles(tiles),
        scale(load_or(input.head.scale, tiles.pack(), 1)),
        shift(load_or(input.head.shift, tiles.pack(), 0)) {}

  // The slopes are the derivatives by the head's result.
  __device__ SlopedValues<V> at(typename ChannelTiles<V>::Index index, const LoadedPack<T, V>& x) const {
    SlopedValues<V> result;
#pragma unroll
    for (int i = 0; i < V; ++i) {
      result.values[i] = x[i] * scale[i] + shift[i];
      result.slopes[i] = 1;
    }
    input.run.apply(result, [&] {
      const unsigned area = input.shape.h * input.shape.w;
      const auto pixel = index / tiles.packs;
      const auto sample = pixel / area;
      return ValuePlace{input.keys[sample],
                        static_cast<unsigned>(pixel - sample * area) * input.run.channels + tiles.pack() * V};
    });
    return result;
  }
};

template <class T, int V>
__global__ __launch_bounds__(block_threads) void apply_chain(ChannelTiles<V> tiles,
                                                             const __grid_constant__ ChainInput<T, V> input,
                                                             const Pack<T, V>* residual, Pack<T, V>* y) {
  await_earlier_kernels();
  allow_next_kernel();
  if (!tiles.has_pack()) return;
  struct Loaded {
    LoadedPack<T, V> x, residual;
  };
  const ChainOfThread<T, V> chain(input, tiles);
  tiles.template for_each_pack<loads_in_flight, false>(
      [&](auto index) {
        return Loaded{load_pack(input.head.x + index),
                      residual != nullptr ? load_pack(residual + index) : LoadedPack<T, V>{}};
      },
      [&](auto index, const Loaded& in) {
        SlopedValues<V> result = chain.at(index, in.x);
        if (residual != nullptr)
          result.transform([&](int i, float value) { return Sloped{value + in.residual[i], 1}; });
        y[index] = Pack<T, V>::of([&](int i) { return result.values[i]; });
      });
}

// A thread computes one pack of the output.
template <class T, int V>
__global__ __launch_bounds__(block_threads) void pool_chain(ChannelTiles<V> tiles,
                                                            const __grid_constant__ ChainInput<T, V> input,
                                                            Shape output, Extent block, bool takes_max,
                                                            Pack<std::uint8_t, V>* argmax, Pack<T, V>* y) {
  await_earlier_kernels();
  const auto pixel = tiles.own_pixel();
  if (!tiles.has_pack() || pixel >= tiles.pixels) return;
  const ChainOfThread<T, V> chain(input, tiles);
  const Pixel place = Pixel::at(pixel, output);
  const Index corner = Pixel{place.n, place.y * block.h, place.x * block.w}.index(input.shape);
  const int area = block.h * block.w;
  auto pooled = Pack<float, V>::of([&](int) { return takes_max ? -INFINITY : 0; });
  int position_of_max[V] = {};
  // Each pixel is loaded while the one before it is computed.
  auto next_index = tiles.index(corner);
  auto next = load_pack(input.head.x + next_index);
  for (int position = 0, column = 1; position < area; ++position, ++column) {
    const auto index = next_index;
    const auto x = next;
    if (column == block.w) column = 0;
    next_index += (column == 0 ? input.shape.w - block.w + 1 : 1) * tiles.packs;
    if (position + 1 < area) next = load_pack(input.head.x + next_index);
    const SlopedValues<V> result = chain.at(index, x);
#pragma unroll
    for (int i = 0; i < V; ++i) {
      const bool is_max = is_new_max(result.values[i], pooled[i]);
      pooled.values[i] = !takes_max ? pooled[i] + result.values[i] : is_max ? result.values[i] : pooled[i];
      position_of_max[i] = is_max ? position : position_of_max[i];
    }
  }
  const float factor = takes_max ? 1 : 1.0F / area;
  y[tiles.index(pixel)] = Pack<T, V>::of([&](int i) { return pooled[i] * factor; });
  if (argmax != nullptr)
    argmax[tiles.index(pixel)] = Pack<std::uint8_t, V>::of([&](int i) { return position_of_max[i]; });
}

void launch_apply_chain(const ApplyChain& op, const Context& ctx) {
  dispatch_tiles(op.y.type, op.y.shape, [&]<class T, int V>(ChannelTiles<V> tiles) {
    launch(apply_chain<T, V>, tiles.elementwise_grid(loads_in_flight), ctx, tiles,
           ChainInput<T, V>::of(op.chain, op.y.shape, ctx), op.residual, op.y);
  });
}

void launch_pool_chain(const PoolChain& op, const Context& ctx) {
  dispatch_tiles(op.y.type, op.y.shape, [&]<class T, int V>(ChannelTiles<V> tiles) {
    launch(pool_chain<T, V>, tiles.elementwise_grid(1), ctx, tiles,
           ChainInput<T, V>::of(op.chain, op.chain.head.x.shape, ctx), op.y.shape, op.block, op.takes_max,
           op.argmax, op.y);
  });
}

// The backward kernels load up to four tensors for each pixel, so they keep fewer pixels in flight than
// others do.
constexpr int pixels_in_flight = 2;

// A pack's bytes are loaded as one integer. As with PackedPairs, splitting them at once would stall the
// thread.
template <int V>
using ArgmaxBytes = std::conditional_t<V == 8, std::uint64_t, std::uint8_t>;

template <class T, int V>
struct LoadedPacks {
  LoadedPack<T, V> x, dy, other_dy;
  ArgmaxBytes<V> argmax;
  int position;  // That of the pixel within its block.
};

template <class T, int V>
struct UpstreamInput {
  const Pack<T, V>*dy, *other_dy;
  const ArgmaxBytes<V>* argmax;
  Shape pooled;
  Extent block;
  float other_factor;

  static UpstreamInput of(const Upstream& upstream, const Context& ctx) {
    return {ctx.data<Pack<T, V>>(upstream.dy),
            ctx.data<Pack<T, V>>(upstream.other_dy),
            ctx.data<ArgmaxBytes<V>>(upstream.argmax),
            upstream.other_dy.shape,
            upstream.block,
            upstream.argmax ? 1 : 1.0F / (upstream.block.h * upstream.block.w)};
  }

  __device__ LoadedPacks<T, V> load(typename ChannelTiles<V>::Index index, const ChainInput<T, V>& chain,
                                    const ChannelTiles<V>& tiles) const {
    LoadedPacks<T, V> in{};
    if (chain.head.x != nullptr) in.x = load_pack(chain.head.x + index);
    if (dy != nullptr) in.dy = load_pack(dy + index);
    if (other_dy == nullptr) return in;
    if (block.h == chain.shape.h && block.w == chain.shape.w && argmax == nullptr) {
      index = tiles.index(index / (tiles.packs * block.h * block.w));
    } else if (block.h > 1 || block.w > 1) {
      const Pixel own = Pixel::at(index / tiles.packs, chain.shape);
      const Pixel window{own.n, static_cast<int>(own.y / unsigned(block.h)),
                         static_cast<int>(own.x / unsigned(block.w))};
      if (!window.is_inside(pooled)) return in;
      in.position = (own.y - window.y * block.h) * block.w + own.x - window.x * block.w;
      index = tiles.index(window.index(pooled));
    }
    in.other_dy = load_pack(other_dy + index);
    if (argmax != nullptr) in.argmax = argmax[index];
    return in;
  }

  __device__ Pack<float, V> total(const LoadedPacks<T, V>& in) const {
    if (other_dy == nullptr) return Pack<float, V>::of([&](int i) { return in.dy[i]; });
    if (argmax == nullptr)
      return Pack<float, V>::of([&](int i) { return in.dy[i] + in.other_dy[i] * other_factor; });
    return Pack<float, V>::of(
        [&](int i) { return std::uint8_t(in.argmax >> 8 * i) == in.position ? in.other_dy[i] : 0; });
  }
};

template <class T, int V>
__global__ __launch_bounds__(block_threads, ReductionGeometry::blocks_per_multiprocessor) void chain_sums(
    ChannelTiles<V> tiles, const __grid_constant__ ChainInput<T, V> input, UpstreamInput<T, V> upstream,
    const Pack<float, V>* means, Pack<T, V>* total_dy, Pack<T, V>* dx, float* partials) {
  await_earlier_kernels();
  allow_next_kernel();
  TwoSums<V> sums;
  if (tiles.has_pack()) {
    const ChainOfThread<T, V> chain(input, tiles);
    const auto mean = load_or(means, tiles.pack(), 0);
    tiles.template for_each_pack<pixels_in_flight, true>(
        [&](auto index) { return upstream.load(index, input, tiles); },
        [&](auto index, const LoadedPacks<T, V>& in) {
          const SlopedValues<V> result = chain.at(index, in.x);
          const Pack<float, V> dy = upstream.total(in);
          const auto dz = Pack<float, V>::of([&](int i) { return dy[i] * result.slopes[i]; });
#pragma unroll
          for (int i = 0; i < V; ++i) {
            sums.first[i] += dz[i];
            sums.second[i] += dz[i] * (in.x[i] - mean[i]);
          }
          if (total_dy != nullptr) total_dy[index] = Pack<T, V>::of([&](int i) { return dy[i]; });
          if (dx != nullptr) dx[index] = Pack<T, V>::of([&](int i) { return dz[i] * chain.scale[i]; });
        });
  }
  sums.store_block_totals(tiles, partials);
}

template <class T, int V>
__global__ __launch_bounds__(block_threads,
                             2) void chain_input_grad(ChannelTiles<V> tiles,
                                                      const __grid_constant__ ChainInput<T, V> input,
                                                      UpstreamInput<T, V> upstream,
                                                      const Pack<float, V>* rows, Pack<T, V>* dx) {
  await_earlier_kernels();
  allow_next_kernel();
  if (!tiles.has_pack()) return;
  const ChainOfThread<T, V> chain(input, tiles);
  const Coefficients<V> coefficients(rows, tiles);
  tiles.template for_each_pack<pixels_in_flight, false>(
      [&](auto index) { return upstream.load(index, input, tiles); },
      [&](auto index, const LoadedPacks<T, V>& in) {
        const SlopedValues<V> result = chain.at(index, in.x);
        const Pack<float, V> dy = upstream.total(in);
        dx[index] =
            Pack<T, V>::of([&](int i) { return coefficients.dx(i, dy[i] * result.slopes[i], in.x[i]); });
      });
}

void launch_chain_sums(const ChainSums& op, const Context& ctx) {
  dispatch_tiles(op.upstream.type(), op.shape, [&]<class T, int V>(ChannelTiles<V> tiles) {
    launch(chain_sums<T, V>, tiles.reduction_grid(op.partials), ctx, tiles,
           ChainInput<T, V>::of(op.chain, op.shape, ctx), UpstreamInput<T, V>::of(op.upstream, ctx), op.mean,
           op.total_dy, op.dx, op.partials);
  });
}

// A thread takes several rounds of pixels, to make up for loading five values for each of its channels.
void launch_chain_input_grad(const ChainInputGrad& op, const Context& ctx) {
  dispatch_tiles(op.dx.type, op.dx.shape, [&]<class T, int V>(ChannelTiles<V> tiles) {
    const int rounds = op.dx.size() >= 1 << 23 ? 4 : 1;
    launch(chain_input_grad<T, V>, tiles.elementwise_grid(rounds * pixels_in_flight), ctx, tiles,
           ChainInput<T, V>::of(op.chain, op.dx.shape, ctx), UpstreamInput<T, V>::of(op.upstream, ctx),
           op.coefficients, op.dx);
  });
}

const Registration chain_kernels([] {
  register_kernels(launch_apply_chain, launch_pool_chain, launch_chain_sums, launch_chain_input_grad);
});

}  // namespace
}  // namespace gputrain::nn::cuda
