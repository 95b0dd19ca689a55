// Computes a Chain for one pack, in the forward and in the backward kernels.
#pragma once

#include "nn/cuda/primitives/channel_tiles.cuh"
#include "nn/cuda/primitives/windows.cuh"

namespace gputrain::nn::cuda {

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

}  // namespace gputrain::nn::cuda
