// The CUDA kernels of generation's attention.
#include <bit>

#include "nn/cuda/primitives/common.cuh"
#include "nn/graph/attention_ops.hpp"

namespace gputrain::nn::cuda {
namespace {

// A block copies one token's keys and values, which are the last channels of qkv.
template <class T>
__global__ void store_in_cache(unsigned qkv_width, unsigned channels, const T* qkv, const int* positions,
                               T* cache) {
  allow_next_kernel();
  await_earlier_kernels();
  const int position = positions[blockIdx.x];
  for (unsigned c = threadIdx.x; c < channels && position >= 0; c += blockDim.x)
    cache[Index(position) * channels + c] = qkv[Index{blockIdx.x + 1} * qkv_width - channels + c];
}

// One channel of a softmax's weighted sum, over some of the keys.
struct SoftmaxPart {
  float largest, denominator, weighted;
};

template <class Part>
__device__ SoftmaxPart merge_parts(int count, Part part) {
  SoftmaxPart whole{-1e30F, 0, 0};
  constexpr int depth = 16;  // So many parts are loaded at once.
  for (int first = 0; first < count; first += depth) {
    SoftmaxPart own[depth];
    const float earlier = whole.largest;
#pragma unroll
    for (int i = 0; i < depth; ++i) {
      own[i] = part(min(first + i, count - 1));
      whole.largest = fmaxf(whole.largest, own[i].largest);
    }
    whole.denominator *= fast_exp(earlier - whole.largest);
    whole.weighted *= fast_exp(earlier - whole.largest);
#pragma unroll
    for (int i = 0; i < depth; ++i) {
      const float factor = fast_exp(own[i].largest - whole.largest) * (first + i < count ? 1.0F : 0.0F);
      whole.denominator += factor * own[i].denominator;
      whole.weighted += factor * own[i].weighted;
    }
  }
  return whole;
}

constexpr int cached_threads = 256, cached_depth = 8;

// blockIdx.x picks a query and a head, blockIdx.y the channels of the result, and blockIdx.z a share of the
// keys. A row of the block takes one key at a time. With several shares, the results go to `parts` instead of
// y.
template <class T, int V>
__global__ __launch_bounds__(cached_threads) void cached_attention(AttentionSpec spec, int capacity,
                                                                   const Pack<T, V>* qkv,
                                                                   const int* positions,
                                                                   const Pack<T, V>* cache,
                                                                   SoftmaxPart* parts, T* y) {
  const int token = blockIdx.x / spec.heads, head = blockIdx.x % spec.heads, packs = spec.head_size / V;
  const int tile = cached_depth * blockDim.y;
  const Index stride = (spec.qkv_width() - spec.width()) / V;
  const Pack<T, V>* query = qkv + (Index(token) * spec.qkv_width() + spec.query_start(head)) / V;
  const Pack<T, V>* keys = cache + head / spec.group_size() * packs;
  const Pack<T, V>* values = keys + stride / 2 + min(blockIdx.y * blockDim.x + threadIdx.x, packs - 1U);
  allow_next_kernel();
  // The weights have pushed the cache out of L2 since the last token.
  for (int i = 0, key = blockIdx.z * tile + threadIdx.y; gridDim.z > 1 && i < cached_depth && key < capacity;
       ++i, key += blockDim.y) {
    for (const Index part : {Index{0}, stride / 2})
      prefetch(keys + key * stride + part, packs * sizeof *keys, threadIdx.x, blockDim.x);
  }
  await_earlier_kernels();
  const int first = spec.first_in_window(positions[token]) + blockIdx.z * tile,
            end = max(positions[token] + 1, 1);
  float largest = -1e30F, denominator = 0, weighted[V] = {};
  for (int start = first; start < end; start += gridDim.z * tile) {
    const auto key_of = [&](int i) { return start + int(i * blockDim.y + threadIdx.y); };
    LoadedPack<T, V> loaded[cached_depth];
    float dots[cached_depth] = {};
#pragma unroll
    for (int i = 0; i < cached_depth; ++i) loaded[i] = load_pack(values + min(key_of(i), end - 1) * stride);
    for (int pack = threadIdx.x; pack < packs; pack += blockDim.x) {
      const auto own = load_pack(query + pack);
#pragma unroll
      for (int i = 0; i < cached_depth; ++i) {
        const auto key = load_pack(keys + min(key_of(i), end - 1) * stride + pack);
#pragma unroll
        for (int j = 0; j < V; ++j) dots[i] += own[j] * key[j];
      }
    }
    const float earlier = largest;
#pragma unroll
    for (int i = 0; i < cached_depth; ++i) {
      dots[i] = sum_lanes(dots[i], blockDim.x) * spec.scale + (key_of(i) < end ? 0 : -INFINITY);
      largest = fmaxf(largest, dots[i]);
    }
    const float shrink = fast_exp(earlier - largest);
#pragma unroll
    for (int i = 0; i < cached_depth; ++i) {
      const float weight = fast_exp(dots[i] - largest), kept = i == 0 ? shrink : 1;
      denominator = kept * denominator + weight;
#pragma unroll
      for (int j = 0; j < V; ++j) weighted[j] = kept * weighted[j] + weight * loaded[i][j];
    }
  }

  __shared__ float2 of_rows[cached_threads];
  __shared__ float of_channels[cached_threads * V];
  const int thread = threadIdx.y * blockDim.x + threadIdx.x, channels = blockDim.x * V;
  if (threadIdx.x == 0) of_rows[threadIdx.y] = {largest, denominator};
#pragma unroll
  for (int j = 0; j < V; ++j) of_channels[thread * V + j] = weighted[j];
  __syncthreads();
  const int channel = blockIdx.y * channels + thread;
  if (thread >= channels || channel >= spec.head_size) return;
  const SoftmaxPart whole = merge_parts(blockDim.y, [&](int row) {
    return SoftmaxPart{of_rows[row].x, of_rows[row].y, of_channels[row * channels + thread]};
  });
  const Index index = Index{blockIdx.x} * spec.head_size + channel;
  if (gridDim.z > 1) parts[index * gridDim.z + blockIdx.z] = whole;
  if (gridDim.z == 1) y[index] = static_cast<T>(whole.weighted / whole.denominator);
}

template <class T>
__global__ void merge_shares(Index count, int shares, const SoftmaxPart* parts, T* y) {
  allow_next_kernel();
  await_earlier_kernels();
  if (thread_index() >= count) return;
  const SoftmaxPart whole = merge_parts(shares, [&](int i) { return parts[thread_index() * shares + i]; });
  y[thread_index()] = static_cast<T>(whole.weighted / whole.denominator);
}

void launch_store_in_cache(const StoreInCache& op, const Context& ctx) {
  dispatch_type(op.qkv.type, [&]<class T>() {
    launch(store_in_cache<T>, {static_cast<unsigned>(op.positions.size()), block_threads}, ctx,
           op.qkv.shape.c, op.cache.shape.c, op.qkv, op.positions, op.cache);
  });
}

void launch_cached_attention(const CachedAttention& op, const Context& ctx) {
  const AttentionSpec& spec = op.spec;
  const int capacity = op.cache.shape.n;
  dispatch_pack(op.qkv.type, spec.head_size, [&]<class T, int V>() {
    const unsigned packs = spec.head_size / V, lanes = std::min(std::bit_ceil(packs), 32U);
    const unsigned rows = cached_threads / lanes;
    // A single query has too few heads to occupy the GPU.
    const int shares = spec.length > 1 ? 1
                                       : std::min<int>(ceil_div<int>(capacity, cached_depth * rows),
                                                       CachedAttention::most_shares);
    launch(cached_attention<T, V>,
           {{unsigned(op.scores.shape.n), ceil_div(packs, lanes), unsigned(shares)}, {lanes, rows}}, ctx,
           spec, capacity, op.qkv, op.positions, op.cache, op.scores, op.y);
    if (shares > 1)
      launch(merge_shares<T>, one_thread_each(op.y.size()), ctx, op.y.size(), shares, op.scores, op.y);
  });
}

const Registration cached_attention_kernels([] {
  register_kernels(launch_store_in_cache, launch_cached_attention);
});

}  // namespace
}  // namespace gputrain::nn::cuda
