// The CUDA kernels of layer_norm and rms_norm.
#include <algorithm>
#include <bit>

#include "nn/cuda/primitives/common.cuh"

namespace gputrain::nn::cuda {
namespace {

// Turns each thread's sums into those of its row of the block. A row is either a power of two of a warp's
// lanes, or whole warps.
template <int Count>
__device__ void sum_across_row(float (&sums)[Count]) {
  __shared__ float of_warps[LayerNormSums::threads / 32][Count];
  // The sums take each step together, since one after the other they would wait for every shuffle.
  for (unsigned distance = min(blockDim.x, 32U) / 2; distance > 0; distance /= 2) {
#pragma unroll
    for (int i = 0; i < Count; ++i) sums[i] += __shfl_xor_sync(full_warp_mask, sums[i], distance);
  }
  const unsigned warps = blockDim.x / 32;
  if (warps <= 1) return;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.y * warps + threadIdx.x / 32][i] = sums[i];
    sums[i] = 0;
  }
  __syncthreads();
  for (unsigned warp = threadIdx.y * warps; warp < (threadIdx.y + 1) * warps; ++warp) {
#pragma unroll
    for (int i = 0; i < Count; ++i) sums[i] += of_warps[warp][i];
  }
}

// A row of the block takes one pixel, and goes over it twice. Each lane keeps its first few packs in
// registers and reads any further ones again, so any number of channels fits.
struct LaneGroups {
  static constexpr int kept = 4;

  Index pixels;
  unsigned packs, lanes;  // For one pixel. The lanes are a power of two.
  float per_channel;      // One over the number of channels.

  static LaneGroups of(const Shape& shape, int pack) {
    const unsigned packs = shape.c / pack;
    return {Index(shape.pixels()), packs, std::clamp(std::bit_floor(packs / 3), 1U, block_threads),
            1.0F / shape.c};
  }
  Grid grid() const {
    return {static_cast<unsigned>(ceil_div<Index>(pixels, block_threads / lanes)),
            {lanes, block_threads / lanes}};
  }

  // A group past the end repeats the last pixel, since every lane of a warp must take part in a shuffle.
  __device__ Index pixel() const { return min(Index{blockIdx.x} * blockDim.y + threadIdx.y, pixels - 1); }

  // `load` takes the index of a pack within the tensor. The first pass calls add(pack, loaded, sums), and the
  // second calls finish(pack, loaded, means) with the pixel's means of those two sums.
  template <class Load, class Add, class Finish>
  __device__ void reduce_and_finish(Load load, Add add, Finish finish) const {
    const Index start = pixel() * packs;
    decltype(load(start)) loaded[kept];
#pragma unroll
    for (int i = 0; i < kept; ++i) {
      if (const unsigned pack = threadIdx.x + i * lanes; pack < packs) loaded[i] = load(start + pack);
    }
    float sums[2] = {};
    const auto for_each_pack = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < kept; ++i) {
        if (const unsigned pack = threadIdx.x + i * lanes; pack < packs) visit(pack, loaded[i], sums);
      }
#pragma unroll 1
      for (unsigned pack = threadIdx.x + kept * lanes; pack < packs; pack += lanes)
        visit(pack, load(start + pack), sums);
    };
    for_each_pack(add);
    sum_across_row(sums);
    for (float& sum : sums) sum *= per_channel;
    for_each_pack(finish);
  }
};

// With `Adds`, it normalises the sum of x and `addend`, and stores that too.
template <class T, int V, bool Adds>
__global__ void layer_norm(LaneGroups groups, const Pack<T, V>* x, const Pack<T, V>* addend,
                           const Pack<float, V>* weight, const Pack<float, V>* bias, float eps, bool is_rms,
                           Pack<T, V>* sum, float2* stats, Pack<T, V>* y, float* largest) {
  await_earlier_kernels();
  struct Loaded {
    LoadedPack<T, V> x, addend;
    // The sum is rounded as the backward pass will read it.
    __device__ float operator[](int i) const { return Adds ? float(static_cast<T>(x[i] + addend[i])) : x[i]; }
  };
  const auto load = [&](Index index) {
    return Loaded{load_pack(x + index), Adds ? load_pack(addend + index) : LoadedPack<T, V>{}};
  };
  const Index start = groups.pixel() * groups.packs;
  const float origin = is_rms ? 0 : load(start)[0];  // Subtracting a value avoids cancellation.
  float own_largest = 0;
  groups.reduce_and_finish(
      load,
      [&](unsigned /*pack*/, const Loaded& values, float(&sums)[2]) {
#pragma unroll
        for (int i = 0; i < V; ++i) {
          sums[0] += values[i] - origin;
          sums[1] += (values[i] - origin) * (values[i] - origin);
        }
      },
      [&](unsigned pack, const Loaded& values, const float(&means)[2]) {
        const float offset = is_rms ? 0 : means[0], mean = origin + offset;
        const float inverse_std = rsqrtf(relu(means[1] - offset * offset) + eps);
        if (pack == 0) stats[groups.pixel()] = {mean, inverse_std};
        if (Adds) sum[start + pack] = Pack<T, V>::of([&](int i) { return values[i]; });
        const Pack<float, V> scale = weight[pack], shift = load_or(bias, pack, 0);
        y[start + pack] = measured_pack<T, V>(
            own_largest, [&](int i) { return (values[i] - mean) * inverse_std * scale[i] + shift[i]; });
      });
  if (largest != nullptr) raise_largest(largest, max_lanes(own_largest, 32));
}

template <class T, int V>
struct NormGradArguments {
  const Pack<T, V>*x, *dy, *other_dx;
  const Pack<float, V>* weight;
  const float2* stats;
  Pack<T, V>* dx;
  float* partials;
  Index pixels;
  unsigned packs;  // In one pixel.
  bool is_rms;
};

// The backward pass of a frozen norm, which needs no sums over the pixels. layer_norm.cpp has the formula.
template <class T, int V>
__global__ void frozen_norm_grad(LaneGroups groups, NormGradArguments<T, V> in, float* largest) {
  await_earlier_kernels();
  struct Loaded {
    LoadedPack<T, V> x, dy, other_dx;
  };
  const float2 stats = in.stats[groups.pixel()];
  const auto z = [&](const Loaded& values, int i) { return (values.x[i] - stats.x) * stats.y; };
  float own_largest = 0;
  groups.reduce_and_finish(
      [&](Index index) {
        return Loaded{load_pack(in.x + index), load_pack(in.dy + index),
                      in.other_dx != nullptr ? load_pack(in.other_dx + index) : LoadedPack<T, V>{}};
      },
      [&](unsigned pack, const Loaded& values, float(&sums)[2]) {
        const Pack<float, V> weight = in.weight[pack];
#pragma unroll
        for (int i = 0; i < V; ++i) {
          sums[0] += values.dy[i] * weight[i];
          sums[1] += values.dy[i] * weight[i] * z(values, i);
        }
      },
      [&](unsigned pack, const Loaded& values, const float(&means)[2]) {
        const Pack<float, V> weight = in.weight[pack];
        in.dx[groups.pixel() * in.packs + pack] = measured_pack<T, V>(own_largest, [&](int i) {
          return (values.dy[i] * weight[i] - (in.is_rms ? 0 : means[0]) - z(values, i) * means[1]) * stats.y +
                 values.other_dx[i];
        });
      });
  if (largest != nullptr) raise_largest(largest, max_lanes(own_largest, 32));
}

// Adds up one plane of sums over the rows of the block, and stores the result in `partials`.
template <int V>
__device__ void store_plane(const float (&sums)[V], int plane, unsigned packs, float* partials) {
  __shared__ float shared[LayerNormSums::threads][V];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < V; ++i) shared[threadIdx.y * blockDim.x + threadIdx.x][i] = sums[i];
  __syncthreads();
  const unsigned pack = blockIdx.y * blockDim.x + threadIdx.x;
  for (unsigned i = threadIdx.y; i < V && pack < packs; i += blockDim.y) {
    float total = 0;
    for (unsigned row = 0; row < blockDim.y; ++row) total += shared[row * blockDim.x + threadIdx.x][i];
    partials[((Index(plane) * gridDim.x + blockIdx.x) * packs + pack) * V + i] = total;
  }
}

// Here a thread keeps one pack of channels, so that its sums over the pixels stay in registers. threadIdx.x
// and blockIdx.y pick the pack, threadIdx.y and blockIdx.x the pixels.
template <class T, int V>
__global__ __launch_bounds__(LayerNormSums::threads, 2) void layer_norm_sums(NormGradArguments<T, V> in) {
  await_earlier_kernels();
  constexpr int depth = 8 / sizeof(T);
  const unsigned pack = blockIdx.y * blockDim.x + threadIdx.x;
  const auto weight = load_or(pack < in.packs ? in.weight : nullptr, pack, 0);
  const float per_channel = 1.0F / (in.packs * V);
  float sums[LayerNormSums::planes][V] = {};
  for (Index start = Index{blockIdx.x} * blockDim.y * depth; start < in.pixels;
       start += gridDim.x * blockDim.y * depth) {
    const Index first = start + threadIdx.y * depth;
    LoadedPack<T, V> x[depth] = {}, dy[depth] = {}, other_dx[depth] = {};
    float2 stats[depth] = {};
#pragma unroll
    for (int i = 0; i < depth; ++i) {
      if (first + i >= in.pixels) break;
      stats[i] = in.stats[first + i];
      if (pack >= in.packs) continue;
      const Index index = (first + i) * in.packs + pack;
      x[i] = load_pack(in.x + index);
      dy[i] = load_pack(in.dy + index);
      if (in.other_dx != nullptr) other_dx[i] = load_pack(in.other_dx + index);
    }

    float of_pixels[2 * depth] = {};  // For each pixel, the sums of dz and of dz * (x - mean).
#pragma unroll
    for (int i = 0; i < depth; ++i) {
      const auto add = [&](const auto& values, const auto& gradient, const Pack<float, V>& scale) {
#pragma unroll
        for (int j = 0; j < V; ++j) {
          of_pixels[2 * i] += gradient[j] * scale[j];
          of_pixels[2 * i + 1] += gradient[j] * scale[j] * (values[j] - stats[i].x);
        }
      };
      add(x[i], dy[i], weight);
      // A pixel that is wider than the block also needs the packs that other blocks keep.
#pragma unroll 1
      for (unsigned other = threadIdx.x; gridDim.y > 1 && other < in.packs && first + i < in.pixels;
           other += blockDim.x) {
        const Index index = (first + i) * in.packs + other;
        if (other != pack) add(load_pack(in.x + index), load_pack(in.dy + index), in.weight[other]);
      }
    }
    sum_across_row(of_pixels);

#pragma unroll
    for (int i = 0; i < depth; ++i) {
      if (first + i >= in.pixels || pack >= in.packs) break;
      const float inverse_std = stats[i].y;
      const float mean_dz = in.is_rms ? 0 : of_pixels[2 * i] * per_channel;
      const float mean_dz_z = of_pixels[2 * i + 1] * inverse_std * per_channel;
      in.dx[(first + i) * in.packs + pack] = Pack<T, V>::of([&](int j) {
        const float z = (x[i][j] - stats[i].x) * inverse_std;
        const float dx = (dy[i][j] * weight[j] - mean_dz - z * mean_dz_z) * inverse_std + other_dx[i][j];
        sums[LayerNormSums::of_dweight][j] += dy[i][j] * z;
        sums[LayerNormSums::of_dbias][j] += dy[i][j];
        sums[LayerNormSums::of_dx][j] += dx;
        return dx;
      });
    }
  }
#pragma unroll
  for (int plane = 0; plane < LayerNormSums::planes; ++plane)
    store_plane(sums[plane], plane, in.packs, in.partials);
}

void launch_add_and_norm(const AddAndNorm& fused, const Context& ctx) {
  const LayerNorm& op = fused.norm;
  dispatch_pack(op.x.type, op.x.shape.c, [&]<class T, int V>() {
    const LaneGroups groups = LaneGroups::of(op.x.shape, V);
    launch(fused.b ? layer_norm<T, V, true> : layer_norm<T, V, false>, groups.grid(), ctx, groups, fused.a,
           fused.b, op.weight, op.bias, op.eps, op.is_rms, op.x, op.stats, op.y, fused.largest);
  });
}

void launch_layer_norm(const LayerNorm& op, const Context& ctx) { launch_add_and_norm({op.x, {}, op}, ctx); }

void launch_layer_norm_sums(const LayerNormSums& op, const Context& ctx) {
  const Shape& shape = op.dx.shape;
  dispatch_pack(op.dx.type, shape.c, [&]<class T, int V>() {
    const unsigned packs = shape.c / V;
    using Values = Pack<T, V>;
    const NormGradArguments<T, V> in{ctx.data<Values>(op.forward.x),
                                     ctx.data<Values>(op.dy),
                                     ctx.data<Values>(op.other_dx),
                                     ctx.data<Pack<float, V>>(op.forward.weight),
                                     ctx.data<float2>(op.forward.stats),
                                     ctx.data<Values>(op.dx),
                                     ctx.data(op.partials),
                                     Index(shape.pixels()),
                                     packs,
                                     op.forward.is_rms};
    if (const LaneGroups groups = LaneGroups::of(shape, V); !op.partials)
      return launch(frozen_norm_grad<T, V>, groups.grid(), ctx, groups, in, op.largest);
    const unsigned across =
        packs < 32 ? std::bit_ceil(packs) : round_up(packs_across(packs, LayerNormSums::threads), 32);
    const Grid grid{{static_cast<unsigned>(op.partials.shape.w), ceil_div(packs, across)},
                    {across, LayerNormSums::threads / across},
                    false};
    launch(layer_norm_sums<T, V>, grid, ctx, in);
  });
}

const Registration layer_norm_kernels([] {
  register_kernels(launch_layer_norm, launch_add_and_norm, launch_layer_norm_sums);
});

}  // namespace
}  // namespace gputrain::nn::cuda
