// What our attention kernels share: where their operands lie, and which tiles a block must visit.
#pragma once

#include <algorithm>

#include "nn/cuda/attention/own_attention.hpp"
#include "nn/cuda/primitives/common.cuh"

namespace gputrain::nn::cuda {

constexpr int side = 64;  // The positions in the tile that a block owns.

// One head of one sample, with a row for each position.
template <class T>
struct HeadMatrix {
  T* start;
  int rows, columns, stride;

  __device__ bool has(int row, int column) const { return row < rows && column < columns; }
  __device__ T& at(int row, int column) const { return start[Index(row) * stride + column]; }
};

// blockIdx.y picks the head, and blockIdx.z the tile of the head's channels that the block writes.
template <class T>
struct AttentionArguments {
  AttentionSpec spec;
  T *qkv, *y, *dy, *dqkv;
  const int* positions;
  const RandomKey* keys;
  float *log_sums, *dots;
  const int* first_sample;
  int samples;
  int sample, first, end;  // The block's own positions.

  static AttentionArguments of(const AttentionGrad& grad, const int* first_sample, const Context& ctx) {
    const Attention& op = grad.forward;
    return {op.spec,
            ctx.data<T>(op.qkv),
            ctx.data<T>(op.y),
            ctx.data<T>(grad.dy),
            ctx.data<T>(grad.dqkv),
            ctx.data<int>(op.positions),
            ctx.data<RandomKey>(op.keys),
            ctx.data(op.log_sums),
            ctx.data(grad.dots),
            first_sample,
            op.y.shape.n};
  }

  // Where the samples are usually left out, few blocks start, and each takes many tiles if it must.
  Grid grid(int heads, int channels, dim3 threads) const {
    const int tiles = samples * ceil_div(spec.length, side);
    return {{unsigned(first_sample != nullptr ? std::min(tiles, ceil_div(256, heads)) : tiles),
             unsigned(heads), unsigned(ceil_div(spec.head_size, channels))},
            threads};
  }

  // `tile` counts the tiles of that size through all samples.
  __device__ void take_tile(unsigned tile, int size) {
    sample = tile / ceil_div(spec.length, size);
    first = tile % ceil_div(spec.length, size) * size;
    end = first + size;
  }
  __device__ Index first_token() const { return Index(sample) * spec.length; }

  __device__ HeadMatrix<T> matrix(T* tensor, int width, int channel) const {
    return {tensor + first_token() * width + channel, spec.length, spec.head_size, width};
  }
  __device__ HeadMatrix<T> q(T* of, int head) const {
    return matrix(of, spec.qkv_width(), spec.query_start(head));
  }
  __device__ HeadMatrix<T> k(T* of, int kv_head) const {
    return matrix(of, spec.qkv_width(), spec.key_start(kv_head));
  }
  __device__ HeadMatrix<T> v(T* of, int kv_head) const {
    return matrix(of, spec.qkv_width(), spec.value_start(kv_head));
  }
  __device__ HeadMatrix<T> output(T* of, int head) const {
    return matrix(of, spec.width(), spec.query_start(head));
  }
  // Returns the index into `log_sums` and `dots`, in the order in which cuDNN writes the sums.
  __device__ Index row_index(int head, int query) const {
    if (positions == nullptr) return first_token() * spec.heads + Index(head) * spec.length + query;
    return (first_token() + query) * spec.heads + head;
  }

  __device__ bool attends(int query, int key) const {
    return query < spec.length && key < spec.length &&
           spec.attends(positions != nullptr ? positions + first_token() : nullptr, query, key);
  }
  __device__ float kept(int head, int query, int key) const {
    return spec.kept(keys != nullptr ? keys + sample : nullptr, head, query, key);
  }

  __device__ int start_of_document(int position) const {
    return positions != nullptr ? position - positions[first_token() + position] : 0;
  }
  __device__ int first_key_of(int query) const {
    return max(start_of_document(query), spec.first_in_window(query));
  }
  __device__ int first_query_of(int key) const { return spec.is_causal ? key : start_of_document(key); }
  // These say whether the tile from that position on, or a later one, meets this block's own.
  __device__ bool reaches_keys(int key) const { return key < spec.length && first_query_of(key) < end; }
  __device__ bool reaches_queries(int query) const {
    return query < spec.length && first_key_of(query) < end;
  }
};

template <class T, int Threads, void (*Compute)(const AttentionArguments<T>&), int ResidentBlocks = 1>
__global__ __launch_bounds__(Threads, ResidentBlocks) void for_each_tile(AttentionArguments<T> in) {
  await_earlier_kernels();
  allow_next_kernel();
  const unsigned per_sample = ceil_div(in.spec.length, side);
  const unsigned first = in.first_sample != nullptr ? *in.first_sample * per_sample : 0;
  for (unsigned tile = first + blockIdx.x; tile < in.samples * per_sample; tile += gridDim.x) {
    in.take_tile(tile, side);
    Compute(in);
  }
}

// Sets each query's `dots` to the dot product of its y and dy, which equals the sum of p * dp.
template <class T, int V>
__device__ void attention_dots(const AttentionArguments<T>& in) {
  const HeadMatrix<T> y = in.output(in.y, blockIdx.y), dy = in.output(in.dy, blockIdx.y);
  const int query = in.first + threadIdx.y;
  float dot = 0;
#pragma unroll 4
  for (int c = V * threadIdx.x; y.has(query, c); c += V * blockDim.x) {
    const auto values = load_pack(reinterpret_cast<const Pack<T, V>*>(&y.at(query, c)));
    const auto gradients = load_pack(reinterpret_cast<const Pack<T, V>*>(&dy.at(query, c)));
#pragma unroll
    for (int i = 0; i < V; ++i) dot += values[i] * gradients[i];
  }
  dot = sum_lanes(dot, blockDim.x);
  if (threadIdx.x == 0 && query < in.spec.length) in.dots[in.row_index(blockIdx.y, query)] = dot;
}

template <class T>
void launch_attention_dots(const AttentionArguments<T>& in, const Context& ctx) {
  launch(pack_width(in.spec.head_size) == 8 ? for_each_tile<T, 4 * side, attention_dots<T, 8>>
                                            : for_each_tile<T, 4 * side, attention_dots<T, 1>>,
         in.grid(in.spec.heads, in.spec.head_size, {4, side}), ctx, in);
}

}  // namespace gputrain::nn::cuda
