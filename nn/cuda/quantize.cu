// The CUDA kernels of nn/passes/quantize.cpp.
#include <cuda_fp8.h>

#include "nn/cuda/primitives/common.cuh"

namespace gputrain::nn::cuda {
namespace {

using Bf16Pack = Pack<__nv_bfloat16, 8>;

// This kernel reads x from its end, which the kernel before has left in the L2 cache. It leaves the start of
// x there for `quantize`.
__global__ void find_largest(Index packs, const Bf16Pack* x, float* largest) {
  await_earlier_kernels();
  allow_next_kernel();
  constexpr int depth = 8;
  const Index first = Index{gridDim.x - 1 - blockIdx.x} * depth * block_threads + threadIdx.x;
  float own = 0;
#pragma unroll
  for (int i = 0; i < depth; ++i) {
    const auto values = load_pack(x + min(first + i * block_threads, packs - 1));
#pragma unroll
    for (int j = 0; j < 8; ++j) own = fmaxf(own, fabsf(values[j]));
  }
  own = max_lanes(own, 32);
  if (threadIdx.x % 32 == 0) raise_largest(largest, own);
}

template <__nv_fp8_interpretation_t Type, class Value>
__device__ unsigned four_bytes(int first, Value value) {
  const auto pair = [&](int i) {
    return __nv_cvt_float2_to_fp8x2({value(i), value(i + 1)}, __NV_SATFINITE, Type);
  };
  return pair(first) | static_cast<unsigned>(pair(first + 2)) << 16;
}

// A thread takes 16 rows of one pack, which it can store in both orders with wide writes. A warp is 8 packs
// across and 4 such threads down, so that all three tensors are accessed in runs of at least 64 bytes.
template <__nv_fp8_interpretation_t Type>
__global__ __launch_bounds__(128) void quantize(unsigned rows, unsigned packs, const Bf16Pack* x,
                                                const float* largest, float* scale, uint2* y,
                                                uint4* transposed) {
  await_earlier_kernels();
  constexpr float largest_value = Type == __NV_E4M3 ? 448 : 57344;
  const float step = fmaxf(*largest, 1e-30F) / largest_value;
  const unsigned across = ceil_div(packs, blockDim.x);
  const unsigned pack = blockIdx.x % across * blockDim.x + threadIdx.x;
  const unsigned band = blockIdx.x / across * blockDim.y + threadIdx.y;
  const unsigned bands = ceil_div(rows, 16U);
  if (pack == 0 && band == 0) *scale = step;
  if (pack >= packs || band >= bands) return;
  const float factor = 1 / step;
  const Index first = Index{band} * 16 * packs + pack;
  LoadedPack<__nv_bfloat16, 8> values[16] = {};
#pragma unroll
  for (int row = 0; row < 16; ++row) {
    if (16 * band + row < rows) values[row] = load_pack(x + first + row * packs);
  }
#pragma unroll
  for (int row = 0; row < 16; ++row) {
    const auto along_row = [&](int column) { return values[row][column] * factor; };
    if (y != nullptr && 16 * band + row < rows)
      y[first + row * packs] = {four_bytes<Type>(0, along_row), four_bytes<Type>(4, along_row)};
  }
  if (transposed == nullptr) return;
#pragma unroll
  for (int column = 0; column < 8; ++column) {
    const auto along_column = [&](int row) { return values[row][column] * factor; };
    transposed[Index{8 * pack + column} * bands + band] = {
        four_bytes<Type>(0, along_column), four_bytes<Type>(4, along_column),
        four_bytes<Type>(8, along_column), four_bytes<Type>(12, along_column)};
  }
}

// A thread takes 16 rows of 16 bytes, as blocks of 4x4. A warp is 4 such threads across and 8 down.
__global__ __launch_bounds__(128) void transpose_bytes(unsigned bands, unsigned packs, const uint4* x,
                                                       uint4* y) {
  await_earlier_kernels();
  const unsigned pack = blockIdx.x * 8 + threadIdx.z % 2 * 4 + threadIdx.x;
  const unsigned band = blockIdx.y * 16 + threadIdx.z / 2 * 8 + threadIdx.y;
  if (pack >= packs || band >= bands) return;
  uint4 rows[16];
#pragma unroll
  for (int row = 0; row < 16; ++row) rows[row] = x[(Index{band} * 16 + row) * packs + pack];
#pragma unroll
  for (int column = 0; column < 16; ++column) {
    const auto word = [&](int row) { return reinterpret_cast<const unsigned*>(&rows[row])[column / 4]; };
    const auto pair = [&](int row) {
      return __byte_perm(word(row), word(row + 1), column % 4 * 0x11 + 0x40);
    };
    const auto four = [&](int row) { return __byte_perm(pair(row), pair(row + 2), 0x5410); };
    y[(Index{pack} * 16 + column) * bands + band] = {four(0), four(4), four(8), four(12)};
  }
}

void launch_transpose_bytes(const TransposeBytes& op, const Context& ctx) {
  const unsigned bands = op.x.shape.n / 16, packs = op.x.shape.c / 16;
  launch(transpose_bytes, {{ceil_div(packs, 8U), ceil_div(bands, 16U)}, {4, 8, 4}}, ctx, bands, packs, op.x,
         op.y);
}

void launch_find_largest(const FindLargest& op, const Context& ctx) {
  const std::int64_t packs = op.x.size() / 8;
  launch(find_largest, one_thread_each(ceil_div<std::int64_t>(packs, 8)), ctx, packs, op.x, op.largest);
}

void launch_quantize(const Quantize& op, const Context& ctx) {
  const unsigned rows = op.x.shape.n, packs = op.x.shape.c / 8;
  const dim3 threads{8, 16};
  const bool is_e4m3 = (op.y ? op.y : op.transposed).type == DType::e4m3;
  launch(is_e4m3 ? quantize<__NV_E4M3> : quantize<__NV_E5M2>,
         {ceil_div(packs, threads.x) * ceil_div(rows, 16 * threads.y), threads}, ctx, rows, packs, op.x,
         op.largest, op.scale, op.y, op.transposed);
}

const Registration quantize_kernels([] {
  register_kernels(launch_find_largest, launch_quantize, launch_transpose_bytes);
});

}  // namespace
}  // namespace gputrain::nn::cuda
