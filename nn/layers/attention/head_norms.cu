// The CUDA kernels that normalise and rotate heads in one pass. A row of a block's threads takes one
// position. Each thread keeps eight pairs of channels that turn together, and so computes its sines once for
// all heads. blockIdx.y picks the queries, the keys or the values.
#include <algorithm>
#include <bit>

#include "nn/cuda/primitives/common.cuh"
#include "nn/graph/attention_ops.hpp"

namespace gputrain::nn::cuda {
namespace {

constexpr int positions_per_block = NormalizeAndRotateGrad::positions_per_term;
constexpr int max_head_lanes = Rotate::max_frequencies / 8;

template <class T>
struct HeadNormArguments {
  const T* x;
  T* result;  // The forward pass's y, or the gradient that the backward pass overwrites.
  const int* positions;
  const float* weights[2];
  float* terms[2];
  Index pixels;
  unsigned length, width, half;
  unsigned first_head[4];  // Of the queries, the keys and the values, and the number of all heads.
  float eps, amplitude;
  float frequencies[Rotate::max_frequencies];
};

// A thread's channels of one head: eight of the first half, and then the eight that they turn with.
template <class T>
struct HeadPart {
  LoadedPack<T, 8> halves[2];
  __device__ float operator[](int i) const { return halves[i / 8][i % 8]; }
};

// With `IsAligned`, half a head consists of whole packs. Channels beyond the head are zeros.
template <class T, bool IsAligned>
struct HeadLane {
  const HeadNormArguments<T>& in;
  Index pixel;
  int count;  // Of this thread's pairs that exist.
  float weight[16], sines[8], cosines[8];

  __device__ explicit HeadLane(const HeadNormArguments<T>& arguments)
      : in(arguments),
        pixel(Index{blockIdx.x} * positions_per_block + threadIdx.y),
        count(pixel < in.pixels ? static_cast<int>(in.half) - static_cast<int>(8 * threadIdx.x) : 0) {}

  __device__ bool has(int i) const { return IsAligned ? count > 0 : i % 8 < count; }
  __device__ unsigned channel(int i) const { return i / 8 * in.half + 8 * threadIdx.x + i % 8; }
  __device__ Index start_of(unsigned head) const { return pixel * in.width + head * 2 * in.half; }

  __device__ void load_constants() {
    const auto position = static_cast<float>(
        count > 0 && in.positions != nullptr ? in.positions[pixel] : static_cast<int>(pixel % in.length));
#pragma unroll
    for (int i = 0; i < 16; ++i) weight[i] = has(i) ? in.weights[blockIdx.y][channel(i)] : 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      sincosf(position * in.frequencies[channel(i)], &sines[i], &cosines[i]);
      sines[i] *= in.amplitude;
      cosines[i] *= in.amplitude;
    }
  }

  __device__ HeadPart<T> load(const T* tensor, unsigned head) const {
    HeadPart<T> part{};
    if (head >= in.first_head[blockIdx.y + 1] || count <= 0) return part;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const T* from = tensor + start_of(head) + channel(8 * half);
      if constexpr (IsAligned) {
        part.halves[half] = load_pack(reinterpret_cast<const Pack<T, 8>*>(from));
      } else {
        const auto pack = Pack<T, 8>::of([&](int i) { return has(i) ? static_cast<float>(from[i]) : 0.0F; });
        memcpy(&part.halves[half], &pack, sizeof pack);
      }
    }
    return part;
  }

  template <class Formula>
  __device__ void store(unsigned head, Formula formula) const {
    if (head >= in.first_head[blockIdx.y + 1] || count <= 0) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      T* to = in.result + start_of(head) + channel(8 * half);
      const auto pack = Pack<T, 8>::of([&](int i) { return formula(8 * half + i); });
      if constexpr (IsAligned) *reinterpret_cast<Pack<T, 8>*>(to) = pack;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (!IsAligned && has(i)) to[i] = pack.values[i];
      }
    }
  }

  template <class Term>
  __device__ float mean(Term term) const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 16; ++i) sum += term(i);
    return sum_lanes(sum, blockDim.x) / static_cast<float>(2 * in.half);
  }
  __device__ float inverse_rms(const HeadPart<T>& x) const {
    return rsqrtf(mean([&](int i) { return x[i] * x[i]; }) + in.eps);
  }
  // `direction` is 1, or -1 to turn back.
  template <class Value>
  __device__ float turned(int i, float direction, Value value) const {
    return value(i) * cosines[i % 8] + (i < 8 ? -direction : direction) * value(i ^ 8) * sines[i % 8];
  }
};

template <class T, bool IsAligned>
__global__ __launch_bounds__(max_head_lanes* positions_per_block) void normalize_and_rotate(
    const __grid_constant__ HeadNormArguments<T> in) {
  await_earlier_kernels();
  constexpr int depth = 8 / sizeof(T);
  HeadLane<T, IsAligned> lane(in);
  const bool are_values = blockIdx.y == 2;
  if (!are_values) lane.load_constants();
  for (unsigned head = in.first_head[blockIdx.y] + blockIdx.z * depth; head < in.first_head[blockIdx.y + 1];
       head += gridDim.z * depth) {
    HeadPart<T> x[depth];
#pragma unroll
    for (int h = 0; h < depth; ++h) x[h] = lane.load(in.x, head + h);
#pragma unroll
    for (int h = 0; h < depth; ++h) {
      if (are_values) {
        lane.store(head + h, [&](int i) { return x[h][i]; });
        continue;
      }
      const float inverse_rms = lane.inverse_rms(x[h]);
      lane.store(head + h, [&](int i) {
        return inverse_rms * lane.turned(i, 1, [&](int j) { return x[h][j] * lane.weight[j]; });
      });
    }
  }
}

template <class T, bool IsAligned>
__global__ __launch_bounds__(max_head_lanes* positions_per_block) void normalize_and_rotate_grad(
    const __grid_constant__ HeadNormArguments<T> in) {
  await_earlier_kernels();
  constexpr int depth = 4 / sizeof(T);
  HeadLane<T, IsAligned> lane(in);
  lane.load_constants();
  float sums[16] = {};
  for (unsigned head = in.first_head[blockIdx.y]; head < in.first_head[blockIdx.y + 1]; head += depth) {
    HeadPart<T> x[depth], dy[depth];
#pragma unroll
    for (int h = 0; h < depth; ++h) {
      x[h] = lane.load(in.x, head + h);
      dy[h] = lane.load(in.result, head + h);
    }
#pragma unroll
    for (int h = 0; h < depth; ++h) {
      const float inverse_rms = lane.inverse_rms(x[h]);
      float dz[16];
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const float gradient = lane.turned(i, -1, [&](int j) { return dy[h][j]; });
        if (lane.count > 0 && head + h < in.first_head[blockIdx.y + 1])
          sums[i] += gradient * x[h][i] * inverse_rms;
        dz[i] = gradient * lane.weight[i];
      }
      const float factor = lane.mean([&](int i) { return dz[i] * x[h][i]; }) * inverse_rms * inverse_rms;
      lane.store(head + h, [&](int i) { return (dz[i] - x[h][i] * factor) * inverse_rms; });
    }
  }

  // Each half takes a turn in shared memory, to be summed over the block's positions.
  __shared__ float of_positions[positions_per_block][8 * max_head_lanes];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 8; ++i) of_positions[threadIdx.y][8 * threadIdx.x + i] = sums[8 * half + i];
    __syncthreads();
    if (const unsigned c = threadIdx.y * blockDim.x + threadIdx.x; c < in.half) {
      float total = 0;
      for (const auto& of_position : of_positions) total += of_position[c];
      in.terms[blockIdx.y][(Index{blockIdx.x} * 2 + half) * in.half + c] = total;
    }
  }
}

// Computes the gradient, or `grad.forward` if that is absent.
void launch_head_norms(const NormalizeAndRotateGrad& grad, const Context& ctx) {
  const NormalizeAndRotate& op = grad.forward;
  const Shape& shape = op.x.shape;
  const unsigned half = op.rotate.head_size / 2;
  dispatch_pack(op.x.type, half, [&]<class T, int V>() {
    HeadNormArguments<T> in{ctx.data<T>(op.x),
                            ctx.data<T>(grad.gradient ? grad.gradient : op.rotate.qkv),
                            ctx.data<int>(op.rotate.positions),
                            {ctx.data(op.query_weight), ctx.data(op.key_weight)},
                            {ctx.data(grad.query_terms), ctx.data(grad.key_terms)},
                            Index(shape.pixels()),
                            unsigned(shape.w),
                            unsigned(shape.c),
                            half,
                            {0, unsigned(op.query_heads), unsigned(op.rotate.heads), shape.c / (2 * half)},
                            op.eps,
                            op.rotate.amplitude};
    std::ranges::copy(op.rotate.frequencies, in.frequencies);
    // A generated token's heads are shared out, since one block would take them one after the other.
    const unsigned shares = in.pixels == 1 && !grad.gradient ? ceil_div(op.query_heads, 4) : 1;
    // Two lanes are the fewest that make whole warps.
    const Grid grid{
        {unsigned(ceil_div<Index>(in.pixels, positions_per_block)), grad.gradient ? 2U : 3U, shares},
        {std::max(2U, std::bit_ceil(ceil_div(half, 8U))), positions_per_block}};
    launch(grad.gradient ? normalize_and_rotate_grad<T, V == 8> : normalize_and_rotate<T, V == 8>, grid,
           ctx.stream, in);
  });
}

void launch_normalize_and_rotate(const NormalizeAndRotate& op, const Context& ctx) {
  launch_head_norms({op}, ctx);
}

const Registration head_norms_kernels([] {
  register_kernels(launch_normalize_and_rotate, launch_head_norms);
});

}  // namespace
}  // namespace gputrain::nn::cuda
