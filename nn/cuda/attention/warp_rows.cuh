// The arithmetic between the products of attention on the tensor cores, as in FlashAttention-2. A warp owns
// 16 queries or 16 keys, and meets the others a tile at a time. The backward pass has a kernel for the
// queries and one for the keys, so that no sum is atomic and the results repeat.
#pragma once

#include <climits>

#include "nn/cuda/attention/tiles.cuh"
#include "nn/cuda/primitives/mma.cuh"

namespace gputrain::nn::cuda {

enum class AttentionPass { forward, query_grad, key_grad };

// The own matrices are the queries and dy, or the keys and the values, and the others are the remaining pair.
// `Others` counts the positions in a tile of the others, and `Channels` those of the results.
template <class T, int Others, int Channels, AttentionPass Pass>
class WarpRows {
 public:
  static constexpr bool is_forward = Pass == AttentionPass::forward,
                        owns_keys = Pass == AttentionPass::key_grad;
  static constexpr int own_matrices = is_forward ? 1 : 2, results = owns_keys ? 2 : 1;
  using Scores = float[Others / 8][4];
  using Weights = unsigned[Others / 16][4];  // Scores in 16 bits, as the left factor of a product.

  // A query and a key attend if each lies at or after the other's `first_partner`.
  struct Position {
    int first_partner;
    float log2_sum, dot;  // Only queries have these, in the backward pass.
  };
  struct Positions {
    alignas(8) int first_partner[Others];
    float log2_sum[Others], dot[Others];

    __device__ void set(int index, const Position& position) {
      first_partner[index] = position.first_partner;
      if (owns_keys) log2_sum[index] = position.log2_sum, dot[index] = position.dot;
    }
  };

  __device__ WarpRows(const AttentionArguments<T>& in, int first_row) : in(in), first_row_(first_row) {}

  __device__ static int lane() { return threadIdx.x % 32; }
  // A lane has two of the own rows, and `half` picks one.
  __device__ int own_position(int half) const { return first_row_ + 8 * half + lane() / 4; }

  __device__ Position describe(bool is_query, int head, int position) const {
    if (position >= in.spec.length) return {INT_MAX};
    if (!is_query) return {in.first_query_of(position)};
    if (is_forward) return {in.first_key_of(position)};
    const Index index = in.row_index(head, position);
    return {in.first_key_of(position), in.log_sums[index] * log2_e, in.dots[index]};
  }

  // Forgets the sums, and goes on to that head.
  __device__ void start(int head) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      own[half] = describe(!owns_keys, head, own_position(half));
      largest_[half] = -1e30F, denominators_[half] = 0;
    }
#pragma unroll
    for (int i = 0; i < results * Channels / 2; ++i)
      sums[i / (Channels / 2)][i / 4 % (Channels / 8)][i % 4] = 0;
  }

  // Returns the first of the others that the block needs, and how many tiles of them.
  __device__ int first_other() const {
    return owns_keys ? in.first_query_of(in.first) : in.first_key_of(in.first);
  }
  __device__ int count_tiles() const {
    for (int count = 0;; count += 32) {
      const int start = first_other() + (count + lane()) * Others;
      const int reached = __popc(
          __ballot_sync(full_warp_mask, owns_keys ? in.reaches_queries(start) : in.reaches_keys(start)));
      if (reached < 32) return count + reached;
    }
  }

  // Calls visit(n, i, half, column) for each of a lane's scores.
  template <class Visit>
  __device__ static void for_each_score(Visit visit) {
#pragma unroll
    for (int i = 0; i < Others / 2; ++i) visit(i / 4, i % 4, i / 2 % 2, i / 4 * 8 + lane() % 4 * 2 + i % 2);
  }

  // The first partners never fall from one position to the next, so the corners show whether any is hidden.
  __device__ void mask(Scores& scores, const Positions& other, int first) const {
    if (own[1].first_partner <= first && other.first_partner[Others - 1] <= own_position(0)) return;
    for_each_score([&](int n, int i, int half, int column) {
      const int of_other = other.first_partner[column];
      const bool is_hidden = own[half].first_partner > first + column || of_other > own_position(half);
      scores[n][i] = is_hidden ? -INFINITY : scores[n][i];
    });
  }

  // Turns the scores into exponentials below the largest so far, and rescales the earlier sums to match.
  __device__ void extend_softmax(Scores& scores) {
    float largest[2] = {-INFINITY, -INFINITY}, shrink[2];
    for_each_score(
        [&](int n, int i, int half, int /*column*/) { largest[half] = fmaxf(largest[half], scores[n][i]); });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      largest[half] = fmaxf(largest_[half], max_lanes(largest[half], 4) * scale());
      shrink[half] = power_of_2(largest_[half] - largest[half]);
      largest_[half] = largest[half];
      denominators_[half] *= shrink[half];
    }
    for_each_score([&](int n, int i, int half, int /*column*/) {
      denominators_[half] += scores[n][i] = power_of_2(scores[n][i] * scale() - largest[half]);
    });
#pragma unroll
    for (int i = 0; i < Channels / 2; ++i) sums[0][i / 4][i % 4] *= shrink[i / 2 % 2];
  }

  __device__ void restore_softmax(Scores& scores, const Positions& other) const {
    for_each_score([&](int n, int i, int half, int column) {
      scores[n][i] =
          power_of_2(scores[n][i] * scale() - (owns_keys ? other.log2_sum[column] : own[half].log2_sum));
    });
  }

  // Turns the gradient of the softmax into that of the scores. attention.cpp has the formula.
  __device__ void differentiate(Scores& gradients, const Scores& softmax, const Positions& other) const {
    for_each_score([&](int n, int i, int half, int column) {
      gradients[n][i] = softmax[n][i] * (gradients[n][i] - (owns_keys ? other.dot[column] : own[half].dot));
    });
  }

  __device__ static void round(const Scores& scores, Weights& weights) {
#pragma unroll
    for (int i = 0; i < Others / 4; ++i)
      weights[i / 4][i % 4] = pair_of<T>(scores[i / 2][i % 2 * 2], scores[i / 2][i % 2 * 2 + 1]);
  }

  __device__ HeadMatrix<T> result_matrix(int result, int head) const {
    return is_forward    ? in.output(in.y, head)
           : !owns_keys  ? in.q(in.dqkv, head)
           : result == 0 ? in.k(in.dqkv, head)
                         : in.v(in.dqkv, head);
  }

  // Calls store(result, half, column, pair) with each two neighbouring values that the lane has computed.
  template <class Store>
  __device__ void finish(int head, Store store) const {
#pragma unroll
    for (int i = 0; i < 2 * results; ++i) {
      const int result = i / 2, half = i % 2;
      float factor = result == 0 ? in.spec.scale : 1;
      if constexpr (is_forward) {
        const float denominator = sum_lanes(denominators_[half], 4);
        factor = 1 / denominator;
        if (own_position(half) < in.spec.length && lane() % 4 == 0)
          in.log_sums[in.row_index(head, own_position(half))] = largest_[half] / log2_e + logf(denominator);
      }
#pragma unroll
      for (int n = 0; n < Channels / 8; ++n)
        store(result, half, 8 * n + lane() % 4 * 2,
              pair_of<T>(factor * sums[result][n][2 * half], factor * sums[result][n][2 * half + 1]));
    }
  }

  const AttentionArguments<T>& in;
  Position own[2];
  float sums[results][Channels / 8][4];

 private:
  static constexpr float log2_e = 1.44269504F;

  __device__ float scale() const { return in.spec.scale * log2_e; }
  __device__ static float power_of_2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }

  int first_row_;
  float largest_[2], denominators_[2];
};

}  // namespace gputrain::nn::cuda
