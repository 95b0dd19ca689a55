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

constexpr int rotated_at_once = 4;

template <class T, int V>
__global__ void rotate(const __grid_constant__ Rotation rotation, const int* positions, Pack<T, V>* qkv) {
  await_earlier_kernels();
  if (gridDim.y > 1) allow_next_kernel();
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
  for (unsigned head = blockIdx.y * rotated_at_once; head < rotation.heads;
       head += gridDim.y * rotated_at_once) {
    Pack<T, V>* start = qkv + pixel * rotation.packs + head * rotation.head_packs + pack;
    LoadedPack<T, V> halves[2 * rotated_at_once];
#pragma unroll
    for (int i = 0; i < 2 * rotated_at_once; ++i) {
      if (head + i / 2 < rotation.heads) halves[i] = load_pack(start + offset_of_half(i));
    }
#pragma unroll
    for (int i = 0; i < 2 * rotated_at_once; i += 2) {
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
  // A generated token is too little work to be worth any thread's second turn.
  const bool is_single = shape.pixels() == 1;
  dispatch_pack(op.qkv.type, is_single ? 1 : std::gcd(std::ssize(op.frequencies), op.head_size),
                [&]<class T, int V>() {
                  Rotation rotation{
                      Index(shape.pixels()), unsigned(shape.w),          unsigned(op.heads),
                      unsigned(shape.c / V), unsigned(op.head_size / V), unsigned(op.frequencies.size() / V),
                      op.amplitude};
                  std::ranges::copy(op.frequencies, rotation.frequencies);
                  Grid grid = one_thread_each(shape.pixels() * rotation.half_packs);
                  if (is_single) grid.blocks.y = ceil_div(op.heads, rotated_at_once);
                  launch(rotate<T, V>, grid, ctx, rotation, op.positions, op.qkv);
                });
}

const Registration rotary_kernels([] { register_kernel(launch_rotate); });

}  // namespace
}  // namespace gputrain::nn::cuda
