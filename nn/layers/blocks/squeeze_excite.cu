// The CUDA kernels that multiply an image by a gate for each sample and channel.
#include "nn/cuda/primitives/channel_tiles.cuh"

namespace gputrain::nn::cuda {
namespace {

template <class T, int V>
__global__ __launch_bounds__(block_threads) void apply_gate(ChannelTiles<V> tiles, unsigned sample_packs,
                                                            const Pack<T, V>* x, const Pack<T, V>* gates,
                                                            Pack<T, V>* y) {
  await_earlier_kernels();
  if (!tiles.has_pack()) return;
  struct Loaded {
    Pack<T, V> x, gate;
  };
  tiles.template for_each_pack<loads_in_flight, false>(
      [&](auto index) {
        return Loaded{x[index], gates[tiles.index(index / sample_packs)]};
      },
      [&](auto index, const Loaded& in) {
        y[index] = Pack<T, V>::of([&](int i) { return in.x[i] * in.gate[i]; });
      });
}

template <class T, int V>
__global__ __launch_bounds__(block_threads) void gate_grad(ChannelTiles<V> tiles, unsigned area,
                                                           const Pack<T, V>* x, const Pack<T, V>* dy,
                                                           const Pack<T, V>* gates, Pack<T, V>* dx,
                                                           T* dgates) {
  await_earlier_kernels();
  struct Loaded {
    Pack<T, V> x, dy;
  };
  float sums[V] = {};
  if (tiles.has_pack()) {
    const Pack<T, V> gate = gates[tiles.index(blockIdx.x)];
    tiles.for_each_pack_of_sample(
        area,
        [&](auto index) {
          return Loaded{x[index], dy[index]};
        },
        [&](auto index, const Loaded& in) {
#pragma unroll
          for (int i = 0; i < V; ++i) sums[i] += in.dy[i] * in.x[i];
          dx[index] = Pack<T, V>::of([&](int i) { return in.dy[i] * gate[i]; });
        });
  }
  store_sample_totals(tiles, sums, 1, dgates);
}

void launch_gate(const CustomOp& op, const Context& ctx) {
  const Shape& shape = op["x"].shape;
  dispatch_tiles(op["x"].type, shape, [&]<class T, int V>(ChannelTiles<V> tiles) {
    launch(apply_gate<T, V>, tiles.elementwise_grid(loads_in_flight), ctx, tiles, shape.sample_size() / V,
           op["x"], op["gate"], op["y"]);
  });
}

void launch_gate_grad(const CustomOp& op, const Context& ctx) {
  const Shape& shape = op["x"].shape;
  dispatch_tiles(op["x"].type, shape, [&]<class T, int V>(ChannelTiles<V> tiles) {
    launch(gate_grad<T, V>, tiles.sample_grid(shape.n), ctx, tiles, shape.h * shape.w, op["x"], op["dy"],
           op["gate"], op["dx"], op["dgate"]);
  });
}

const Registration squeeze_excite_kernels([] {
  register_kernel("gate", launch_gate);
  register_kernel("gate_grad", launch_gate_grad);
});

}  // namespace
}  // namespace gputrain::nn::cuda
