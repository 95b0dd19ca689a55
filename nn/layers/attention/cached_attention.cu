// The CUDA kernels of generation. With so few queries, reading the model's weights takes most of the time, so
// these kernels are kept simple.
#include "nn/cuda/primitives/common.cuh"
#include "nn/graph/attention_ops.hpp"

namespace gputrain::nn::cuda {
namespace {

// A block copies one token's keys and values, which are the last channels of qkv.
template <class T>
__global__ void store_in_cache(unsigned qkv_width, unsigned channels, const T* qkv, const int* positions,
                               T* cache) {
  await_earlier_kernels();
  const int position = positions[blockIdx.x];
  for (unsigned c = threadIdx.x; c < channels && position >= 0; c += blockDim.x)
    cache[Index(position) * channels + c] = qkv[Index{blockIdx.x + 1} * qkv_width - channels + c];
}

// A block serves one head of one query. Its warps first divide the keys, and then the channels of the result.
template <class T>
__global__ void cached_attention(AttentionSpec spec, int capacity, const T* qkv, const int* positions,
                                 const T* cache, float* scores, T* y) {
  await_earlier_kernels();
  const int token = blockIdx.x / spec.heads, head = blockIdx.x % spec.heads;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
  const int first = spec.first_in_window(positions[token]), count = max(positions[token] + 1, 1) - first;
  const Index stride = spec.qkv_width() - spec.width();
  cache += first * stride;
  const T* query = qkv + Index(token) * spec.qkv_width() + spec.query_start(head);
  const T* keys = cache + (spec.key_start(head / spec.group_size()) - spec.width());
  const T* values = cache + (spec.value_start(head / spec.group_size()) - spec.width());
  scores += Index{blockIdx.x} * capacity;
  for (int key = warp; key < count; key += warps) {
    float dot = 0;
    for (int c = lane; c < spec.head_size; c += 32)
      dot += static_cast<float>(query[c]) * static_cast<float>(keys[key * stride + c]);
    dot = sum_lanes(dot, 32);
    if (lane == 0) scores[key] = dot * spec.scale;
  }
  __syncthreads();
  float largest = -INFINITY;
  for (int key = lane; key < count; key += 32) largest = fmaxf(largest, scores[key]);
  largest = max_lanes(largest, 32);
  for (int c = warp; c < spec.head_size; c += warps) {
    float sum = 0, weighted = 0;
    for (int key = lane; key < count; key += 32) {
      const float weight = expf(scores[key] - largest);
      sum += weight;
      weighted += weight * static_cast<float>(values[key * stride + c]);
    }
    const float result = sum_lanes(weighted, 32) / sum_lanes(sum, 32);
    if (lane == 0) y[Index{blockIdx.x} * spec.head_size + c] = static_cast<T>(result);
  }
}

void launch_store_in_cache(const StoreInCache& op, const Context& ctx) {
  dispatch_type(op.qkv.type, [&]<class T>() {
    launch(store_in_cache<T>, {static_cast<unsigned>(op.positions.size()), block_threads}, ctx,
           op.qkv.shape.c, op.cache.shape.c, op.qkv, op.positions, op.cache);
  });
}

void launch_cached_attention(const CachedAttention& op, const Context& ctx) {
  dispatch_type(op.qkv.type, [&]<class T>() {
    launch(cached_attention<T>, {static_cast<unsigned>(op.scores.shape.n), 2 * block_threads}, ctx, op.spec,
           op.cache.shape.n, op.qkv, op.positions, op.cache, op.scores, op.y);
  });
}

const Registration cached_attention_kernels([] {
  register_kernels(launch_store_in_cache, launch_cached_attention);
});

}  // namespace
}  // namespace gputrain::nn::cuda
