// The CUDA kernel of rotary positions. A thread keeps one position and one pack of frequencies, and so
// computes its sines once for all heads.
#include <algorithm>
#include <numeric>

#include "nn/cuda/primitives/common.cuh"
#include "nn/graph/attention_ops.hpp"

namespace gputrain::nn::cuda {
namespace {

struct Rotation {
  Index pixels;
  unsigned length, heads;
  unsigned packs, head_packs, half_packs;  // In one position, in a head, and in half of what turns in it.
  float amplitude;
  float frequencies[Rotate::max_frequencies];
};

template <class T, int V>
__global__ void rotate(const __grid_constant__ Rotation rotation, const int* positions, Pack<T, V>* qkv) {
  await_earlier_kernels();
  constexpr int depth = 4;
  const Index pixel = thread_index() / rotation.half_packs;
  const unsigned pack = thread_index() % rotation.half_packs;
  if (pixel >= rotation.pixels) return;
  const auto position =
      static_cast<float>(positions != nullptr ? positions[pixel] : static_cast<int>(pixel % rotation.length));
  float sines[V], cosines[V];
#pragma unroll
  for (int i = 0; i < V; ++i) {
    sincosf(position * rotation.frequencies[pack * V + i], &sines[i], &cosines[i]);
    sines[i] *= rotation.amplitude;
    cosines[i] *= rotation.amplitude;
  }
  const auto offset_of_half = [&](int i) {
    return i / 2 * rotation.head_packs + i % 2 * rotation.half_packs;
  };
  Pack<T, V>* start = qkv + pixel * rotation.packs + pack;
  for (unsigned head = 0; head < rotation.heads; head += depth, start += depth * rotation.head_packs) {
    LoadedPack<T, V> halves[2 * depth];
#pragma unroll
    for (int i = 0; i < 2 * depth; ++i) {
      if (head + i / 2 < rotation.heads) halves[i] = load_pack(start + offset_of_half(i));
    }
#pragma unroll
    for (int i = 0; i < 2 * depth; i += 2) {
      if (head + i / 2 >= rotation.heads) break;
      const LoadedPack<T, V>&first = halves[i], &second = halves[i + 1];
      start[offset_of_half(i)] =
          Pack<T, V>::of([&](int j) { return first[j] * cosines[j] - second[j] * sines[j]; });
      start[offset_of_half(i + 1)] =
          Pack<T, V>::of([&](int j) { return second[j] * cosines[j] + first[j] * sines[j]; });
    }
  }
}

void launch_rotate(const Rotate& op, const Context& ctx) {
  const Shape& shape = op.qkv.shape;
  dispatch_pack(op.qkv.type, std::gcd(std::ssize(op.frequencies), op.head_size), [&]<class T, int V>() {
    Rotation rotation{Index(shape.pixels()), unsigned(shape.w),          unsigned(op.heads),
                      unsigned(shape.c / V), unsigned(op.head_size / V), unsigned(op.frequencies.size() / V),
                      op.amplitude};
    std::ranges::copy(op.frequencies, rotation.frequencies);
    launch(rotate<T, V>, one_thread_each(shape.pixels() * rotation.half_packs), ctx, rotation, op.positions,
           op.qkv);
  });
}

const Registration rotary_kernels([] { register_kernel(launch_rotate); });

}  // namespace
}  // namespace gputrain::nn::cuda
