// The kernels of AdaptedGlu. A warp takes 32 channels of 16 positions at a time, as four matrices of 16x8.
// Column n of matrix j is the channel 8 * (n / 2) + 2 * j + n % 2, so that a lane's values of one position
// are neighbours in memory. Partial sums are stored as the lanes hold them, and added in a fixed order.
#include "nn/cuda/primitives/mma.cuh"
#include "nn/graph/adapted_glu_ops.hpp"

namespace gputrain::nn::cuda {
namespace {

using Bf16 = __nv_bfloat16;
constexpr int glu_warps = AdaptedGlu::slab_channels / 32, glu_threads = 32 * glu_warps;

// An operand is the gate, the value or the result. Each has a wide matrix with a row for each position, a
// thin one likewise, and an adapter's weights between the two.
enum GluOperand { of_gate, of_value, of_result, glu_operands };

struct AdaptedGluArguments {
  const Bf16 *x, *dy, *inner, *dnext_inner, *b, *next_a;
  Bf16 *wide_result, *thin_result;  // y and next_inner, or dx and dinner.
  float *db, *dnext_a, *largest;
  float4 *partials, *weight_partials;
  int positions, tiles, slabs, ranges, channels, rank, inner_width;

  // Returns where the operand's part of `inner`, and of b's columns, starts.
  __device__ int first_rank(int operand) const { return operand == of_value ? inner_width - rank : 0; }
  __device__ Index index_in_b(int operand, int channel, int own_rank) const {
    return Index(operand * channels + channel) * inner_width + first_rank(operand) + own_rank;
  }
  __device__ float weight(int operand, int channel, int own_rank) const {
    if (channel >= channels || own_rank >= rank) return 0;
    return operand == of_result ? next_a[Index(own_rank) * channels + channel]
                                : b[index_in_b(operand, channel, own_rank)];
  }
};

__device__ float4 sum_of(const float4* first, int count, Index stride) {
  float4 sum{};
#pragma unroll 8
  for (int i = 0; i < count; ++i) {
    const float4 term = first[i * stride];
    sum = {sum.x + term.x, sum.y + term.y, sum.z + term.z, sum.w + term.w};
  }
  return sum;
}

template <int Rank, bool IsGradient>
struct AdaptedGluMemory {
  static constexpr int stages = 2, inputs = IsGradient ? 3 : 2;
  static constexpr int thin_blocks = (IsGradient ? 2 : 1) * Rank / 8;  // Of 16x8, in the thin result.

  // A thread copies its own values of the wide inputs, so it can refill a stage as soon as it has read it.
  PackedPairs<Bf16, 8> wide[stages][inputs][2][glu_threads];
  alignas(
      16) unsigned thin[stages + 1][inputs][16][Rank / 2 + 4];  // The padding spreads rows over the banks.
  float4 of_warps[glu_warps][thin_blocks * 32];
};

// One warp's 16x32 values in bf16: the upper and the lower eight positions.
using WideBlocks = PackedPairs<Bf16, 8>[2];

template <int Rank, bool IsGradient, bool IsSilu>
class AdaptedGluBlock {
 public:
  using Memory = AdaptedGluMemory<Rank, IsGradient>;

  __device__ AdaptedGluBlock(const AdaptedGluArguments& in, Memory& memory) : in_(in), memory_(memory) {}

  __device__ void run() {
    const unsigned first = Index{blockIdx.y} * in_.tiles / in_.ranges;
    const unsigned end = Index{blockIdx.y + 1} * in_.tiles / in_.ranges;
    for (unsigned tile = first; tile < first + Memory::stages; ++tile) fetch(tile, end);
    load_weights();
    for (unsigned tile = first; tile < end; ++tile) {
      await_copies<Memory::stages - 1>();
      __syncthreads();
      WideBlocks wide[glu_operands] = {};
#pragma unroll
      for (int i = 0; i < 2 * Memory::inputs; ++i)
        wide[i / 2][i % 2] = memory_.wide[tile % Memory::stages][i / 2][i % 2][threadIdx.x];
      fetch(tile + Memory::stages, end);
      compute(tile, wide);
      __syncthreads();
      sum_over_warps(tile);
    }
    if (in_.largest != nullptr) raise_largest(in_.largest, max_lanes(__hmax(largest_.x, largest_.y), 32));
    if constexpr (IsGradient) store_weight_sums();
  }

 private:
  static constexpr int rank_tiles = Rank / 16;
  using ThinBlocks = unsigned[rank_tiles][4];

  __device__ static int row() { return threadIdx.x % 32 / 4; }
  __device__ static int channel() {
    return blockIdx.x * AdaptedGlu::slab_channels + threadIdx.x / 32 * 32 + threadIdx.x % 4 * 8;
  }
  __device__ bool exists(int position) const { return position < in_.positions && channel() < in_.channels; }

  // A copy from beyond a tensor reads nothing.
  __device__ void fetch(unsigned tile, unsigned end) {
    const bool is_needed = tile < end;
#pragma unroll
    for (int i = 0; i < 2 * Memory::inputs; ++i) {
      const unsigned operand = i / 2, position = 16 * tile + 8 * (i % 2) + row();
      start_copy(&memory_.wide[tile % Memory::stages][operand][i % 2][threadIdx.x],
                 operand == of_result ? at(in_.dy, position) : at(in_.x, 2 * position + operand),
                 is_needed && exists(position));
    }
    constexpr int packs = Rank / 8;
    const unsigned operand = threadIdx.x / (16 * packs), line = threadIdx.x / packs % 16;
    const unsigned rank = threadIdx.x % packs * 8, position = 16 * tile + line;
    const Bf16* thin = operand == of_result ? in_.dnext_inner : in_.inner + in_.first_rank(operand);
    const unsigned width = operand == of_result ? in_.rank : in_.inner_width;
    if (operand < Memory::inputs)
      start_copy(&memory_.thin[tile % (Memory::stages + 1)][operand][line][rank / 2],
                 thin + rank + Index{position} * width,
                 is_needed && position < in_.positions && rank < in_.rank);
    end_group_of_copies();
  }

  // Returns this lane's values in that row of a wide matrix. The gate and the value count as a row each.
  template <class T>
  __device__ T* at(T* matrix, unsigned line) const {
    return matrix + channel() + Index{line} * static_cast<unsigned>(in_.channels);
  }

  __device__ void load_weights() {
#pragma unroll
    for (int i = 0; i < glu_operands * Rank / 2; ++i) {
      const int operand = i / (Rank / 2), block = i / 4 % (Rank / 8), j = i % 4;
      weights_[operand][block][j] =
          pair_of<Bf16>(in_.weight(operand, channel() + 2 * j, 8 * block + row()),
                        in_.weight(operand, channel() + 2 * j + 1, 8 * block + row()));
    }
  }

  __device__ void load_thin(unsigned tile, int operand, ThinBlocks& thin) const {
#pragma unroll
    for (int i = 0; i < 4 * rank_tiles; ++i)
      thin[i / 4][i % 4] =
          memory_
              .thin[tile % (Memory::stages + 1)][operand][row() + 8 * (i % 2)][i / 2 * 4 + threadIdx.x % 4];
  }

  // Replaces the wide inputs by dx and y, and computes all that follows from those.
  __device__ void compute(unsigned tile, WideBlocks (&wide)[glu_operands]) {
    ThinBlocks thin[Memory::inputs];
#pragma unroll
    for (int operand = 0; operand < Memory::inputs; ++operand) load_thin(tile, operand, thin[operand]);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      float values[glu_operands][4] = {};
#pragma unroll
      for (int operand = 0; operand < Memory::inputs; ++operand) {
#pragma unroll
        for (int i = 0; i < 4; ++i) values[operand][i] = wide[operand][i / 2][2 * j + i % 2];
#pragma unroll
        for (int t = 0; t < rank_tiles; ++t)
          multiply_add<Bf16>(values[operand], thin[operand][t], transposed_block(weights_[operand][2 * t][j]),
                             transposed_block(weights_[operand][2 * t + 1][j]));
      }
      activate(values);
#pragma unroll
      for (int i = IsGradient ? 0 : 2 * of_result; i < 2 * glu_operands; ++i)
        wide[i / 2][i % 2].pairs[j] = pair_of<Bf16>(values[i / 2][i % 2 * 2], values[i / 2][i % 2 * 2 + 1]);
    }
    constexpr int first = IsGradient ? of_gate : of_result, results = IsGradient ? 2 : 1;
#pragma unroll
    for (int result = 0; result < results; ++result) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if (const int position = 16 * tile + 8 * half + row(); exists(position))
          *reinterpret_cast<PackedPairs<Bf16, 8>*>(at(in_.wide_result, position * results + result)) =
              wide[first + result][half];
      }
#pragma unroll
      for (int i = 0; i < 8; ++i)
        largest_ = __hmax2(
            largest_,
            __habs2(reinterpret_cast<const __nv_bfloat162&>(wide[first + result][i / 4].pairs[i % 4])));
      sum_over_channels(first + result, wide[first + result], result * Rank / 8);
    }
    if constexpr (IsGradient) {
#pragma unroll
      for (int operand = 0; operand < glu_operands; ++operand)
        sum_over_positions(operand, thin[operand], wide[operand]);
    }
  }

  __device__ void activate(float (&values)[glu_operands][4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Sloped gate = IsSilu ? sloped_silu(values[of_gate][i]) : sloped_gelu_tanh(values[of_gate][i]);
      const float value = values[of_value][i], dy = values[of_result][i];
      values[of_gate][i] = dy * value * gate.slope;
      values[of_value][i] = dy * gate.value;
      values[of_result][i] = gate.value * value;
    }
  }

  __device__ void sum_over_channels(int operand, const WideBlocks& wide, int first_block) {
#pragma unroll
    for (int block = 0; block < Rank / 8; ++block) {
      float sums[4] = {};
#pragma unroll
      for (int j = 0; j < 4; j += 2)
        multiply_add<Bf16>(sums,
                           {wide[0].pairs[j], wide[1].pairs[j], wide[0].pairs[j + 1], wide[1].pairs[j + 1]},
                           weights_[operand][block][j], weights_[operand][block][j + 1]);
      memory_.of_warps[threadIdx.x / 32][(first_block + block) * 32 + threadIdx.x % 32] = {sums[0], sums[1],
                                                                                           sums[2], sums[3]};
    }
  }

  __device__ void sum_over_positions(int operand, const ThinBlocks& thin, const WideBlocks& wide) {
    ThinBlocks by_rank;
#pragma unroll
    for (int i = 0; i < 4 * rank_tiles; ++i)
      by_rank[i / 4][i % 4] = transposed_block(thin[i / 4][i % 2 * 2 + i % 4 / 2]);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const unsigned upper = transposed_block(wide[0].pairs[j]), lower = transposed_block(wide[1].pairs[j]);
#pragma unroll
      for (int t = 0; t < rank_tiles; ++t)
        multiply_add<Bf16>(weight_sums_[operand][t][j], by_rank[t], upper, lower);
    }
  }

  __device__ void sum_over_warps(unsigned tile) const {
    constexpr int count = Memory::thin_blocks * 32;
    if (threadIdx.x < count)
      in_.partials[(Index{blockIdx.x} * in_.tiles + tile) * count + threadIdx.x] =
          sum_of(&memory_.of_warps[0][threadIdx.x], glu_warps, count);
  }

  __device__ void store_weight_sums() const {
    constexpr int count = glu_operands * rank_tiles * 4;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const float(&sums)[4] = weight_sums_[i / (4 * rank_tiles)][i / 4 % rank_tiles][i % 4];
      in_.weight_partials[((Index{blockIdx.y} * in_.slabs + blockIdx.x) * count + i) * glu_threads +
                          threadIdx.x] = {sums[0], sums[1], sums[2], sums[3]};
    }
  }

  const AdaptedGluArguments& in_;
  Memory& memory_;
  unsigned weights_[glu_operands][Rank / 8][4];  // Their rows are ranks, and their columns channels.
  float weight_sums_[glu_operands][rank_tiles][4][4] = {};
  __nv_bfloat162 largest_{0.0F, 0.0F};
};

// blockIdx.x picks the slab, and blockIdx.y the range.
template <int Rank, bool IsGradient, bool IsSilu>
__global__ __launch_bounds__(glu_threads, Rank > 16 || IsGradient ? 1 : 2) void adapted_glu(
    const __grid_constant__ AdaptedGluArguments in) {
  await_earlier_kernels();
  extern __shared__ float4 glu_memory[];
  AdaptedGluBlock<Rank, IsGradient, IsSilu>(
      in, *reinterpret_cast<AdaptedGluMemory<Rank, IsGradient>*>(glu_memory))
      .run();
}

// Adds up the slabs' parts of the thin result. If the gate and the value share one adapter, its gradient is
// the sum of theirs.
__global__ void sum_glu_slabs(const __grid_constant__ AdaptedGluArguments in, int blocks, int results) {
  await_earlier_kernels();
  const Index index = thread_index(), per_slab = Index(in.tiles) * results * blocks * 32;
  const int lane = index % 32, rank = index / 32 % blocks * 8 + lane % 4 * 2;
  const int result = index / (32 * blocks) % results;
  const bool is_shared = results == 2 && in.inner_width == in.rank;
  if (index >= per_slab || rank >= in.rank || (is_shared && result == of_value)) return;
  const float4 sums = sum_of(in.partials + index, in.slabs, per_slab);
  const float4 more = is_shared ? sum_of(in.partials + index + 32 * blocks, in.slabs, per_slab) : float4{};
  const unsigned pairs[2] = {pair_of<Bf16>(sums.x + more.x, sums.y + more.y),
                             pair_of<Bf16>(sums.z + more.z, sums.w + more.w)};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const Index position = index / (32 * blocks * results) * 16 + 8 * half + lane / 4;
    if (position < in.positions)
      *reinterpret_cast<unsigned*>(in.thin_result + position * (results == 2 ? in.inner_width : in.rank) +
                                   in.first_rank(result) + rank) = pairs[half];
  }
}

// Adds up the ranges' parts of the weights' gradients. blockIdx.x picks the slab, and blockIdx.y the matrix.
__global__ void sum_glu_ranges(const __grid_constant__ AdaptedGluArguments in) {
  await_earlier_kernels();
  const int rank_tiles = gridDim.y / (4 * glu_operands), operand = blockIdx.y / (4 * rank_tiles);
  const float4 sums =
      sum_of(in.weight_partials + (Index{blockIdx.x} * gridDim.y + blockIdx.y) * glu_threads + threadIdx.x,
             in.ranges, Index{gridDim.x} * gridDim.y * glu_threads);
  const float values[4] = {sums.x, sums.y, sums.z, sums.w};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int channel = blockIdx.x * AdaptedGlu::slab_channels + threadIdx.x / 32 * 32 + threadIdx.x % 4 * 8 +
                        blockIdx.y % 4 * 2 + i % 2;
    const int rank = blockIdx.y / 4 % rank_tiles * 16 + i / 2 * 8 + threadIdx.x % 32 / 4;
    if (channel >= in.channels || rank >= in.rank) continue;
    if (operand == of_result) {
      in.dnext_a[Index(rank) * in.channels + channel] = values[i];
      continue;
    }
    const Index index = in.index_in_b(operand, channel, rank);
    // With two adapters, the block beside the diagonal is cleared.
    if (in.inner_width != in.rank) in.db[operand == of_gate ? index + in.rank : index - in.rank] = 0;
    in.db[index] = values[i];
  }
}

// Computes the gradient, or `grad.forward` if dy is absent.
void launch_adapted_glu_grad(const AdaptedGluGrad& grad, const Context& ctx) {
  const AdaptedGlu& op = grad.forward;
  const bool is_gradient = static_cast<bool>(grad.dy);
  const AdaptedGluArguments in{ctx.data<Bf16>(op.x),
                               ctx.data<Bf16>(grad.dy),
                               ctx.data<Bf16>(op.inner),
                               ctx.data<Bf16>(grad.dnext_inner),
                               ctx.data<Bf16>(op.b),
                               ctx.data<Bf16>(op.next_a),
                               ctx.data<Bf16>(is_gradient ? grad.dx : op.y),
                               ctx.data<Bf16>(is_gradient ? grad.dinner : op.next_inner),
                               ctx.data(grad.db),
                               ctx.data(grad.dnext_a),
                               ctx.data(is_gradient ? grad.largest : op.largest),
                               ctx.data<float4>(is_gradient ? grad.partials : op.partials),
                               ctx.data<float4>(grad.weight_partials),
                               static_cast<int>(op.y.shape.pixels()),
                               op.tiles(),
                               op.slabs(),
                               is_gradient ? grad.ranges : op.ranges,
                               op.y.shape.c,
                               op.rank(),
                               op.inner.shape.c};
  const auto launch_with = [&]<int Rank, bool IsGradient>() {
    launch(op.activation == ActivationKind::silu ? adapted_glu<Rank, IsGradient, true>
                                                 : adapted_glu<Rank, IsGradient, false>,
           {{unsigned(in.slabs), unsigned(in.ranges)},
            glu_threads,
            false,
            sizeof(AdaptedGluMemory<Rank, IsGradient>)},
           ctx.stream, in);
  };
  if (op.padded_rank() == 16) {
    is_gradient ? launch_with.operator()<16, true>() : launch_with.operator()<16, false>();
  } else {
    is_gradient ? launch_with.operator()<32, true>() : launch_with.operator()<32, false>();
  }
  const int blocks = op.padded_rank() / 8, results = is_gradient ? 2 : 1;
  launch(sum_glu_slabs, one_thread_each(32L * in.tiles * blocks * results), ctx.stream, in, blocks, results);
  if (is_gradient)
    launch(sum_glu_ranges, {{unsigned(in.slabs), unsigned(2 * blocks * glu_operands)}, glu_threads},
           ctx.stream, in);
}

void launch_adapted_glu(const AdaptedGlu& op, const Context& ctx) { launch_adapted_glu_grad({op}, ctx); }

const Registration adapted_glu_kernels([] { register_kernels(launch_adapted_glu, launch_adapted_glu_grad); });

}  // namespace

}  // namespace gputrain::nn::cuda
