// The forward kernels of a Chain, with the sum or the pool that follows it.
#include "nn/cuda/fused/chain.cuh"

namespace gputrain::nn::cuda {
namespace {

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

const Registration chain_kernels([] { register_kernels(launch_apply_chain, launch_pool_chain); });

}  // namespace
}  // namespace gputrain::nn::cuda
