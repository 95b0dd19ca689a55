// Attention in f32 without tensor cores, for any card and any size of head. As in FlashAttention, a block
// takes a tile of queries or of keys, and walks over the tiles of the other.
#include "nn/cuda/attention/tiles.cuh"

namespace gputrain::nn::cuda {
namespace {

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

  __device__ static int first_channel() { return blockIdx.z * side; }

  template <class T>
  __device__ void store(const HeadMatrix<T>& matrix, int first_row) const {
    for_each([&](int i, int j) {
      if (matrix.has(first_row + row(i), first_channel() + column(j)))
        matrix.at(first_row + row(i), first_channel() + column(j)) = static_cast<T>(at[i][j]);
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

// Turns a query's dot product with a key into its weight after dropout, and that weight's gradient into the
// gradient of the dot product. attention.cpp has the formula.
template <class T>
__device__ void differentiate(const AttentionArguments<T>& in, int head, int query, int key, float& product,
                              float& gradient) {
  if (!in.attends(query, key)) {
    product = gradient = 0;
    return;
  }
  const float probability = expf(product * in.spec.scale - in.log_sums[in.row_index(head, query)]);
  const float factor = in.kept(head, query, key);
  product = probability * factor;
  gradient = probability * (gradient * factor - in.dots[in.row_index(head, query)]) * in.spec.scale;
}

template <class T>
__device__ void attention(const AttentionArguments<T>& in) {
  __shared__ Factors factors;
  const int head = blockIdx.y, kv_head = head / in.spec.group_size(), first = in.first;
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
    factors.add_product(y, weights, in.v(in.qkv, kv_head), keys, Fragment::first_channel());
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    sums[i] = sum_lanes(sums[i], lanes);
    if (threadIdx.x == 0 && blockIdx.z == 0 && first + Fragment::row(i) < in.spec.length)
      in.log_sums[in.row_index(head, first + Fragment::row(i))] = largest[i] + logf(sums[i]);
  }
  Fragment::for_each([&](int i, int j) { y.at[i][j] /= sums[i]; });
  y.store(in.output(in.y, head), first);
}

template <class T>
__device__ void attention_query_grad(const AttentionArguments<T>& in) {
  __shared__ Factors factors;
  const int head = blockIdx.y, kv_head = head / in.spec.group_size(), first = in.first;
  Fragment dq;
  for (int keys = in.first_key_of(first); in.reaches_keys(keys); keys += side) {
    Fragment products = factors.dot_rows(in.q(in.qkv, head), first, in.k(in.qkv, kv_head), keys);
    Fragment gradients = factors.dot_rows(in.output(in.dy, head), first, in.v(in.qkv, kv_head), keys);
    Fragment::for_each([&](int i, int j) {
      differentiate(in, head, first + Fragment::row(i), keys + Fragment::column(j), products.at[i][j],
                    gradients.at[i][j]);
    });
    factors.add_product(dq, gradients, in.k(in.qkv, kv_head), keys, Fragment::first_channel());
  }
  dq.store(in.q(in.dqkv, head), first);
}

// Here the rows of a tile are keys, and its columns queries.
template <class T>
__device__ void attention_key_grad(const AttentionArguments<T>& in) {
  __shared__ Factors factors;
  const int kv_head = blockIdx.y, first = in.first;
  Fragment dk, dv;
  for (int head = kv_head * in.spec.group_size(); head < (kv_head + 1) * in.spec.group_size(); ++head) {
    for (int queries = in.first_query_of(first); in.reaches_queries(queries); queries += side) {
      Fragment weights = factors.dot_rows(in.k(in.qkv, kv_head), first, in.q(in.qkv, head), queries);
      Fragment gradients = factors.dot_rows(in.v(in.qkv, kv_head), first, in.output(in.dy, head), queries);
      Fragment::for_each([&](int i, int j) {
        differentiate(in, head, queries + Fragment::column(j), first + Fragment::row(i), weights.at[i][j],
                      gradients.at[i][j]);
      });
      factors.add_product(dv, weights, in.output(in.dy, head), queries, Fragment::first_channel());
      factors.add_product(dk, gradients, in.q(in.qkv, head), queries, Fragment::first_channel());
    }
  }
  dk.store(in.k(in.dqkv, kv_head), first);
  dv.store(in.v(in.dqkv, kv_head), first);
}

}  // namespace

void launch_plain_attention(const AttentionGrad& grad, const int* first_sample, const Context& ctx) {
  dispatch_type(grad.forward.y.type, [&]<class T>() {
    const auto in = AttentionArguments<T>::of(grad, first_sample, ctx);
    const auto launch_for = [&](int heads, auto kernel) {
      launch(kernel, in.grid(heads, side, {lanes, lanes}), ctx, in);
    };
    constexpr int threads = lanes * lanes;
    if (!grad.dy) return launch_for(in.spec.heads, for_each_tile<T, threads, attention<T>>);
    launch_attention_dots(in, ctx);
    launch_for(in.spec.heads, for_each_tile<T, threads, attention_query_grad<T>>);
    launch_for(in.spec.kv_heads, for_each_tile<T, threads, attention_key_grad<T>>);
  });
}

}  // namespace gputrain::nn::cuda
