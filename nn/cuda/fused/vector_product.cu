// The kernel of VectorProduct. Each block computes x for itself, and its warps then take rows of the weight.
#include <bit>

#include "nn/cuda/primitives/common.cuh"
#include "nn/graph/vector_product.hpp"

namespace gputrain::nn::cuda {
namespace {

constexpr int vector_warps = 16, vector_threads = 32 * vector_warps;
constexpr int vector_blocks = 2;  // On each multiprocessor.

template <class T>
struct VectorArguments {
  const Pack<T, 8>*source, *weight;
  const Pack<float, 8>*norm_weight, *norm_bias;
  const T *bias, *b, *inner, *residual;
  T* y;
  int rows, packs, rank, warps_per_row;
  float eps;
  bool is_rms;
  int rows_each;  // The consecutive rows that the same warps take.
};

// Returns the sum over `warps` neighbouring warps. All threads of the block must call this.
__device__ float sum_warps(float value, int warps) {
  __shared__ float of_warps[vector_warps];
  value = sum_lanes(value, 32);
  if (warps == 1) return value;
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
  __syncthreads();
  value = sum_lanes(of_warps[threadIdx.x / 32 / warps * warps + threadIdx.x % warps], warps);
  __syncthreads();
  return value;
}

template <class T>
__device__ void compute_input(const VectorArguments<T>& in, Pack<T, 8>* x) {
  const auto for_each_pack = [&](auto visit) {
    for (int pack = threadIdx.x; pack < in.packs; pack += vector_threads) visit(pack);
  };
#pragma unroll 4
  for (int pack = threadIdx.x; pack < in.packs; pack += vector_threads) x[pack] = in.source[pack];
  if (in.norm_weight == nullptr) return;
  const auto mean_of = [&](auto term) {
    float sum = 0;
    for_each_pack([&](int pack) {
      const auto values = load_pack(x + pack);
#pragma unroll
      for (int i = 0; i < 8; ++i) sum += term(values[i]);
    });
    return sum_warps(sum, vector_warps) / (8 * in.packs);
  };
  const float mean = in.is_rms ? 0 : mean_of([](float value) { return value; });
  const float factor = rsqrtf(mean_of([&](float value) { return (value - mean) * (value - mean); }) + in.eps);
  for_each_pack([&](int pack) {
    const auto values = load_pack(x + pack);
    const Pack<float, 8> weight = in.norm_weight[pack], bias = load_or(in.norm_bias, pack, 0);
    x[pack] = Pack<T, 8>::of([&](int i) { return (values[i] - mean) * factor * weight[i] + bias[i]; });
  });
}

// The weight is frozen, so its first part is loaded while the kernels before still run.
template <class T>
__global__ __launch_bounds__(vector_threads, vector_blocks) void vector_product(
    const __grid_constant__ VectorArguments<T> in) {
  extern __shared__ float4 vector_memory[];
  auto* x = reinterpret_cast<Pack<T, 8>*>(vector_memory);
  constexpr int depth = 12 / sizeof(T);
  const int lanes = 32 * in.warps_per_row, lane = threadIdx.x % lanes;
  const int first_row = (blockIdx.x * vector_threads + threadIdx.x) / lanes * in.rows_each;
  const int end_row = first_row + in.rows_each;
  LoadedPack<T, 8> weights[depth];
  // Indices are clamped, since the compiler would make loads that depend on a branch wait for each other.
  const auto pack_of = [&](int first, int i) { return min(first + i * lanes + lane, in.packs - 1); };
  const auto load_weights = [&](int row, int first) {
#pragma unroll
    for (int i = 0; i < depth; ++i)
      weights[i] = load_pack(in.weight + Index(min(row, in.rows - 1)) * in.packs + pack_of(first, i));
  };
  allow_next_kernel();
  load_weights(first_row, 0);
  if (in.norm_weight != nullptr)
    prefetch(in.norm_weight, in.packs * sizeof *in.norm_weight, threadIdx.x, vector_threads);
  prefetch(in.b + Index(first_row) * in.rank, (min(end_row, in.rows) - first_row) * in.rank * int(sizeof(T)),
           lane, lanes);
  await_earlier_kernels();
  compute_input(in, x);
  __syncthreads();

  for (int row = first_row; row < end_row; ++row) {
    const Index own = min(row, in.rows - 1);
    const T bias = lane == 0 && in.bias != nullptr ? in.bias[own] : T{};
    const T residual = lane == 0 && in.residual != nullptr ? in.residual[own] : T{};
    const T b = lane < in.rank ? in.b[own * in.rank + lane] : T{},
            inner = lane < in.rank ? in.inner[lane] : T{};
    float sum = 0;
    for (int first = 0; first < in.packs; first += depth * lanes) {
#pragma unroll
      for (int i = 0; i < depth; ++i) {
        const auto values = load_pack(x + pack_of(first, i));
        float dot = 0;
#pragma unroll
        for (int j = 0; j < 8; ++j) dot += weights[i][j] * values[j];
        sum += dot * (first + i * lanes + lane < in.packs ? 1.0F : 0.0F);
      }
      const bool ends_row = first + depth * lanes >= in.packs;
      if (row + ends_row < end_row) load_weights(row + ends_row, ends_row ? 0 : first + depth * lanes);
    }
    for (int r = lane + lanes; r < in.rank; r += lanes)
      sum += float(in.b[own * in.rank + r]) * float(in.inner[r]);
    sum = sum_warps(sum + float(b) * float(inner) + float(bias) + float(residual), in.warps_per_row);
    if (lane == 0 && row < in.rows) in.y[row] = static_cast<T>(sum);
  }
}

void launch_vector_product(const VectorProduct& op, const Context& ctx) {
  const int multiprocessors = device_attribute(cudaDevAttrMultiProcessorCount);
  const int rows = op.linear.y.shape.c, packs = static_cast<int>(op.linear.x.size() / 8);
  // Several warps share a row if there are too few rows to occupy the GPU.
  const int warps_per_row = static_cast<int>(std::bit_floor<unsigned>(std::clamp(
      std::min(vector_blocks * multiprocessors * vector_warps / rows, packs / 32), 1, vector_warps)));
  const int rows_at_once = vector_warps / warps_per_row,
            rows_each = ceil_div(rows, vector_blocks * multiprocessors * rows_at_once);
  const unsigned blocks = ceil_div(rows, rows_each * rows_at_once);
  dispatch_type(op.linear.y.type, [&]<class T>() {
    launch(
        vector_product<T>, {.blocks = blocks, .threads = vector_threads, .shared_bytes = op.linear.x.bytes()},
        ctx.stream,
        VectorArguments<T>{ctx.data<Pack<T, 8>>(op.source()), ctx.data<Pack<T, 8>>(op.linear.weight),
                           ctx.data<Pack<float, 8>>(op.norm.weight), ctx.data<Pack<float, 8>>(op.norm.bias),
                           ctx.data<T>(op.linear.bias), ctx.data<T>(op.b), ctx.data<T>(op.inner),
                           ctx.data<T>(op.residual), ctx.data<T>(op.linear.y), rows, packs,
                           op.b ? static_cast<int>(op.inner.size()) : 0, warps_per_row, op.norm.eps,
                           op.norm.is_rms, rows_each});
  });
}

const Registration vector_product_kernel([] { register_kernel(launch_vector_product); });

}  // namespace
}  // namespace gputrain::nn::cuda
