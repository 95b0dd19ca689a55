// As in FlashAttention, a block takes a tile of queries or of keys, and walks over those tiles of the other
// that its documents and its window reach, so the scores are never stored. The kernels compute in f32 without
// tensor cores, take any size of head, and repeat bit for bit.
#include <algorithm>

#include "nn/cuda/attention/tiled_attention.hpp"
#include "nn/cuda/primitives/common.cuh"

namespace gputrain::nn::cuda {
namespace {

constexpr int side = 64;
constexpr int lanes = side / 4;

// A thread holds 4x4 values of a tile. threadIdx.y picks their rows, and threadIdx.x their columns.
struct Fragment {
  float at[4][4] = {};

  __device__ static int row(int i) { return 4 * threadIdx.y + i; }
  __device__ static int column(int j) { return 4 * threadIdx.x + j; }

  // Calls visit(i, j) for each value.
  template <class Visit>
  __device__ static void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < 16; ++i) visit(i / 4, i % 4);
  }
};

// One head of one sample, with a row for each position.
template <class T>
struct HeadMatrix {
  T* start;
  int rows, columns, stride;

  __device__ bool has(int row, int column) const { return row < rows && column < columns; }
  __device__ T& at(int row, int column) const { return start[Index(row) * stride + column]; }

  __device__ void store(int first_row, int first_column, const Fragment& values) const {
    Fragment::for_each([&](int i, int j) {
      const int row = first_row + Fragment::row(i), column = first_column + Fragment::column(j);
      if (has(row, column)) at(row, column) = static_cast<T>(values.at[i][j]);
    });
  }
};

// The two factors of a product of tiles, in shared memory, each with the summed axis first.
struct alignas(16) Factors {
  using Tile = float[side][side + 4];
  Tile left, right;

  template <bool Transposes, class T>
  __device__ static void load(Tile& tile, const HeadMatrix<T>& matrix, int first_row, int first_column) {
#pragma unroll 4
    for (int index = threadIdx.y * lanes + threadIdx.x; index < side * side; index += lanes * lanes) {
      const int i = index / side, j = index % side;
      (Transposes ? tile[j][i] : tile[i][j]) =
          matrix.has(first_row + i, first_column + j)
              ? static_cast<float>(matrix.at(first_row + i, first_column + j))
              : 0;
    }
  }

  __device__ void multiply(Fragment& sums, int count) {
    __syncthreads();
#pragma unroll 4
    for (int k = 0; k < count; ++k) {
      const auto a = reinterpret_cast<const Pack<float, 4>*>(left[k])[threadIdx.y];
      const auto b = reinterpret_cast<const Pack<float, 4>*>(right[k])[threadIdx.x];
      Fragment::for_each([&](int i, int j) { sums.at[i][j] += a[i] * b[j]; });
    }
    __syncthreads();
  }

  // Returns the dot products of a tile of a's rows with a tile of b's rows.
  template <class T>
  __device__ Fragment dot_rows(const HeadMatrix<T>& a, int first_of_a, const HeadMatrix<T>& b,
                               int first_of_b) {
    Fragment sums;
    for (int column = 0; column < a.columns; column += side) {
      load<true>(left, a, first_of_a, column);
      load<true>(right, b, first_of_b, column);
      multiply(sums, min(side, a.columns - column));
    }
    return sums;
  }

  // Adds the product of `weights` and a tile of `matrix` to `sums`.
  template <class T>
  __device__ void add_product(Fragment& sums, const Fragment& weights, const HeadMatrix<T>& matrix,
                              int first_row, int first_column) {
    Fragment::for_each([&](int i, int j) { left[Fragment::column(j)][Fragment::row(i)] = weights.at[i][j]; });
    load<false>(right, matrix, first_row, first_column);
    multiply(sums, side);
  }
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
  unsigned tile;  // It counts the tiles of positions through all samples.

  // Where the samples are usually left out, few blocks start, and each takes many tiles if it must.
  Grid grid(int heads) const {
    const int tiles = samples * ceil_div(spec.length, side);
    return {{unsigned(first_sample != nullptr ? std::min(tiles, ceil_div(256, heads)) : tiles),
             unsigned(heads), unsigned(ceil_div(spec.head_size, side))},
            {lanes, lanes}};
  }

  __device__ Index sample() const { return tile / ceil_div(spec.length, side); }
  __device__ int first_position() const { return tile % ceil_div(spec.length, side) * side; }
  __device__ static int first_channel() { return blockIdx.z * side; }

  __device__ HeadMatrix<T> matrix(T* tensor, int width, int channel) const {
    return {tensor + sample() * spec.length * width + channel, spec.length, spec.head_size, width};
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
  // Returns the index into `log_sums` and `dots`.
  __device__ Index row_index(int head, int query) const {
    return (sample() * spec.length + query) * spec.heads + head;
  }

  __device__ bool attends(int query, int key) const {
    return query < spec.length && key < spec.length &&
           spec.attends(positions != nullptr ? positions + sample() * spec.length : nullptr, query, key);
  }
  __device__ float kept(int head, int query, int key) const {
    return spec.kept(keys != nullptr ? keys + sample() : nullptr, head, query, key);
  }

  __device__ int start_of_document(int position) const {
    return positions != nullptr ? position - positions[sample() * spec.length + position] : 0;
  }
  __device__ int first_key_of(int query) const {
    return max(start_of_document(query), spec.first_in_window(query));
  }
  // These say whether the tile from that position on, or a later one, meets this block's own.
  __device__ bool reaches_keys(int first) const {
    return first < spec.length &&
           (spec.is_causal ? first : start_of_document(first)) < first_position() + side;
  }
  __device__ bool reaches_queries(int first) const {
    return first < spec.length && first_key_of(first) < first_position() + side;
  }

  // Turns a query's dot product with a key into its weight after dropout, and that weight's gradient into the
  // gradient of the dot product. attention.cpp has the formula.
  __device__ void differentiate(int head, int query, int key, float& product, float& gradient) const {
    if (!attends(query, key)) {
      product = gradient = 0;
      return;
    }
    const float probability = expf(product * spec.scale - log_sums[row_index(head, query)]);
    const float factor = kept(head, query, key);
    product = probability * factor;
    gradient = probability * (gradient * factor - dots[row_index(head, query)]) * spec.scale;
  }
};

template <class T>
__device__ void attention(const AttentionArguments<T>& in) {
  __shared__ Factors factors;
  const int head = blockIdx.y, kv_head = head / in.spec.group_size(), first = in.first_position();
  Fragment y;
  float largest[4] = {-1e30F, -1e30F, -1e30F, -1e30F}, sums[4] = {};
  for (int keys = in.first_key_of(first); in.reaches_keys(keys); keys += side) {
    Fragment weights = factors.dot_rows(in.q(in.qkv, head), first, in.k(in.qkv, kv_head), keys);
    Fragment::for_each([&](int i, int j) {
      weights.at[i][j] = in.attends(first + Fragment::row(i), keys + Fragment::column(j))
                             ? weights.at[i][j] * in.spec.scale
                             : -INFINITY;
    });
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float(&row)[4] = weights.at[i];
      const float before = largest[i];
      largest[i] = fmaxf(before, max_lanes(fmaxf(fmaxf(row[0], row[1]), fmaxf(row[2], row[3])), lanes));
      const float shrink = expf(before - largest[i]);
      sums[i] *= shrink;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        row[j] = expf(row[j] - largest[i]);
        sums[i] += row[j];
        row[j] *= in.kept(head, first + Fragment::row(i), keys + Fragment::column(j));
        y.at[i][j] *= shrink;
      }
    }
    factors.add_product(y, weights, in.v(in.qkv, kv_head), keys, in.first_channel());
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    sums[i] = sum_lanes(sums[i], lanes);
    if (threadIdx.x == 0 && blockIdx.z == 0 && first + Fragment::row(i) < in.spec.length)
      in.log_sums[in.row_index(head, first + Fragment::row(i))] = largest[i] + logf(sums[i]);
  }
  Fragment::for_each([&](int i, int j) { y.at[i][j] /= sums[i]; });
  in.output(in.y, head).store(first, in.first_channel(), y);
}

// Sets each query's `dots` to the dot product of its y and dy, which equals the sum of p * dp.
template <class T>
__device__ void attention_dots(const AttentionArguments<T>& in) {
  const HeadMatrix<T> y = in.output(in.y, blockIdx.y), dy = in.output(in.dy, blockIdx.y);
  for (int i = 0; i < 4; ++i) {
    const int query = in.first_position() + Fragment::row(i);
    float dot = 0;
    for (int c = threadIdx.x; y.has(query, c); c += lanes)
      dot += static_cast<float>(y.at(query, c)) * static_cast<float>(dy.at(query, c));
    dot = sum_lanes(dot, lanes);
    if (threadIdx.x == 0 && query < in.spec.length) in.dots[in.row_index(blockIdx.y, query)] = dot;
  }
}

template <class T>
__device__ void attention_query_grad(const AttentionArguments<T>& in) {
  __shared__ Factors factors;
  const int head = blockIdx.y, kv_head = head / in.spec.group_size(), first = in.first_position();
  Fragment dq;
  for (int keys = in.first_key_of(first); in.reaches_keys(keys); keys += side) {
    Fragment products = factors.dot_rows(in.q(in.qkv, head), first, in.k(in.qkv, kv_head), keys);
    Fragment gradients = factors.dot_rows(in.output(in.dy, head), first, in.v(in.qkv, kv_head), keys);
    Fragment::for_each([&](int i, int j) {
      in.differentiate(head, first + Fragment::row(i), keys + Fragment::column(j), products.at[i][j],
                       gradients.at[i][j]);
    });
    factors.add_product(dq, gradients, in.k(in.qkv, kv_head), keys, in.first_channel());
  }
  in.q(in.dqkv, head).store(first, in.first_channel(), dq);
}

// Here the rows of a tile are keys, and its columns queries.
template <class T>
__device__ void attention_key_grad(const AttentionArguments<T>& in) {
  __shared__ Factors factors;
  const int kv_head = blockIdx.y, first = in.first_position();
  Fragment dk, dv;
  for (int head = kv_head * in.spec.group_size(); head < (kv_head + 1) * in.spec.group_size(); ++head) {
    for (int queries = in.spec.is_causal ? first : in.start_of_document(first); in.reaches_queries(queries);
         queries += side) {
      Fragment weights = factors.dot_rows(in.k(in.qkv, kv_head), first, in.q(in.qkv, head), queries);
      Fragment gradients = factors.dot_rows(in.v(in.qkv, kv_head), first, in.output(in.dy, head), queries);
      Fragment::for_each([&](int i, int j) {
        in.differentiate(head, queries + Fragment::column(j), first + Fragment::row(i), weights.at[i][j],
                         gradients.at[i][j]);
      });
      factors.add_product(dv, weights, in.output(in.dy, head), queries, in.first_channel());
      factors.add_product(dk, gradients, in.q(in.qkv, head), queries, in.first_channel());
    }
  }
  in.k(in.dqkv, kv_head).store(first, in.first_channel(), dk);
  in.v(in.dqkv, kv_head).store(first, in.first_channel(), dv);
}

template <class T, void (*Compute)(const AttentionArguments<T>&)>
__global__ __launch_bounds__(lanes* lanes) void for_each_tile(AttentionArguments<T> in) {
  await_earlier_kernels();
  allow_next_kernel();
  const unsigned per_sample = ceil_div(in.spec.length, side);
  const unsigned first = in.first_sample != nullptr ? *in.first_sample * per_sample : 0;
  for (in.tile = first + blockIdx.x; in.tile < in.samples * per_sample; in.tile += gridDim.x) Compute(in);
}

}  // namespace

void launch_tiled_attention(const AttentionGrad& grad, const int* first_sample, const Context& ctx) {
  const Attention& op = grad.forward;
  dispatch_type(op.y.type, [&]<class T>() {
    const AttentionArguments<T> in{op.spec,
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
    const Grid by_queries = in.grid(op.spec.heads);
    if (!grad.dy) return launch(for_each_tile<T, attention<T>>, by_queries, ctx, in);
    launch(for_each_tile<T, attention_dots<T>>,
           {{by_queries.blocks.x, by_queries.blocks.y}, by_queries.threads}, ctx, in);
    launch(for_each_tile<T, attention_query_grad<T>>, by_queries, ctx, in);
    launch(for_each_tile<T, attention_key_grad<T>>, in.grid(op.spec.kv_heads), ctx, in);
  });
}

}  // namespace gputrain::nn::cuda
