// Attention on the tensor cores, as in FlashAttention-2, for 16-bit types. A block owns a tile of queries or
// of keys, 16 for each warp, and the tiles of the others pass through its shared memory. The backward pass
// has a kernel for the queries and one for the keys, so that no sum is atomic and the results repeat.
#include <climits>

#include "nn/cuda/attention/tiles.cuh"
#include "nn/cuda/primitives/mma.cuh"

namespace gputrain::nn::cuda {
namespace {

enum class AttentionPass { forward, query_grad, key_grad };
constexpr int mma_threads = 32 * side / 16;

// `Size` is that of a head, or larger. The block's own matrices are the queries and dy, or the keys and the
// values, and the others are the remaining pair.
template <class T, int Size, AttentionPass Pass>
class MmaAttention {
 public:
  static constexpr bool is_forward = Pass == AttentionPass::forward,
                        owns_keys = Pass == AttentionPass::key_grad;
  static constexpr int own_matrices = is_forward ? 1 : 2, results = owns_keys ? 2 : 1;
  static constexpr int others = Size == 64 && is_forward ? 64 : 32;        // The positions in a tile of them.
  static constexpr int channels = owns_keys ? std::min(Size, 128) : Size;  // That one block writes.

  // More blocks hide more latency, where their sums leave enough registers.
  static constexpr int resident_blocks = Size == 64 ? 3 : 1;

  // A query and a key attend if each lies at or after the other's `first_partner`.
  struct Position {
    int first_partner;
    float log_sum, dot;  // Only queries have these, in the backward pass.
  };
  using Row = T[Size + 8];  // The padding spreads rows over the banks.
  struct Memory {
    alignas(16) Row own[own_matrices][side];
    Row other[2][2][others];  // By stage and matrix.
    Position positions[2][others];
  };

  __device__ static void compute(const AttentionArguments<T>& in) {
    extern __shared__ float4 attention_memory[];
    MmaAttention(in, *reinterpret_cast<Memory*>(attention_memory)).run();
  }

 private:
  using Scores = float[others / 8][4];
  static constexpr bool keeps_own = !owns_keys && Size <= 128;  // In registers.

  __device__ MmaAttention(const AttentionArguments<T>& in, Memory& memory) : in_(in), memory_(memory) {}

  __device__ static int lane() { return threadIdx.x % 32; }
  __device__ static int first_own_row() { return threadIdx.x / 32 * 16; }
  __device__ int own_position(int half) const {
    return in_.first_position() + first_own_row() + 8 * half + lane() / 4;
  }

  __device__ Position describe(bool is_query, int head, int position) const {
    if (position >= in_.spec.length) return {INT_MAX};
    if (!is_query) return {in_.first_query_of(position)};
    if (is_forward) return {in_.first_key_of(position)};
    const Index index = in_.row_index(head, position);
    return {in_.first_key_of(position), in_.log_sums[index], in_.dots[index]};
  }

  template <int Rows>
  __device__ void start_loading(Row (&to)[Rows], const HeadMatrix<T>& matrix, int first) const {
    constexpr int packs = Size / 8, step = mma_threads / packs;
    const int column = threadIdx.x % packs * 8;
#pragma unroll
    for (int row = threadIdx.x / packs, i = 0; i < Rows / step; ++i, row += step) {
      const bool exists = matrix.has(first + row, column);
      start_copy(&to[row][column], exists ? &matrix.at(first + row, column) : matrix.start, exists);
    }
  }

  template <int Rows>
  __device__ void start_loading_pair(bool are_queries, int head, int first, Row (*to)[Rows]) const {
    start_loading(to[0], are_queries ? in_.q(in_.qkv, head) : in_.k(in_.qkv, head), first);
    if (!is_forward || !are_queries)
      start_loading(to[1], are_queries ? in_.output(in_.dy, head) : in_.v(in_.qkv, head), first);
    end_group_of_copies();
  }

  // Each lane looks at one of the next 32 tiles of the others.
  __device__ int count_tiles(int first) const {
    for (int count = 0;; count += 32) {
      const int start = first + (count + lane()) * others;
      const int reached = __popc(
          __ballot_sync(full_warp_mask, owns_keys ? in_.reaches_queries(start) : in_.reaches_keys(start)));
      if (reached < 32) return count + reached;
    }
  }

  __device__ void run() {
    const int group = in_.spec.group_size(), own_first = in_.first_position();
    const int first = owns_keys ? in_.first_query_of(own_first) : in_.first_key_of(own_first);
    __syncthreads();  // The block may have had another tile before.
    start_loading_pair(!owns_keys, blockIdx.y, own_first, memory_.own);
    int head = owns_keys ? blockIdx.y * group : blockIdx.y / group, start = first;
    Position next{};
    const auto fetch = [&](int stage) {
      start_loading_pair(owns_keys, head, start, memory_.other[stage]);
      if (threadIdx.x < others) next = describe(owns_keys, head, start + threadIdx.x);
    };
    fetch(0);
    const int end = first + others * count_tiles(first),
              steps = (end - first) / others * (owns_keys ? group : 1);
#pragma unroll
    for (int half = 0; half < 2; ++half) own_[half] = describe(!owns_keys, blockIdx.y, own_position(half));
    await_copies<1>();
    __syncthreads();
#pragma unroll
    for (int i = 0; keeps_own && i < own_matrices * Size / 16; ++i)
      load_blocks(own_blocks_[i / (Size / 16)][i % (Size / 16)],
                  &memory_.own[i / (Size / 16)][first_own_row()], i % (Size / 16) * 16);

    for (int step = 0; step < steps; ++step) {
      if (threadIdx.x < others) memory_.positions[step % 2][threadIdx.x] = next;
      await_copies<0>();
      __syncthreads();
      const int query_head = owns_keys ? head : blockIdx.y, current = start;
      if ((start += others) == end) start = first, ++head;
      if (step + 1 < steps) fetch(1 - step % 2);
      take_tile(step % 2, query_head, current);
    }
    store();
  }

  template <bool Transposes = false>
  __device__ static void load_blocks(unsigned (&blocks)[4], const Row* rows, int column) {
    load_16x16<Transposes>(blocks, &rows[lane() % 16][column + lane() / 16 * 8]);
  }

  // Adds the dot products of the warp's own rows with the others' rows.
  __device__ void dot_rows(int matrix, int stage, Scores& scores) const {
#pragma unroll
    for (int k = 0; k < Size / 16; ++k) {
      unsigned own[4], other[4];
      if (keeps_own) memcpy(own, own_blocks_[matrix][k], sizeof own);
      if (!keeps_own) load_blocks(own, &memory_.own[matrix][first_own_row()], 16 * k);
#pragma unroll
      for (int n = 0; n < others / 16; ++n) {
        load_blocks(other, &memory_.other[stage][matrix][16 * n], 16 * k);
#pragma unroll
        for (int i = 0; i < 2; ++i) multiply_add<T>(scores[2 * n + i], own, other[i], other[i + 2]);
      }
    }
  }

  __device__ void add_product(float (&sums)[channels / 8][4], const Scores& weights, const Row* rows) const {
#pragma unroll
    for (int k = 0; k < others / 16; ++k) {
      unsigned left[4], right[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        left[i] = pair_of<T>(weights[2 * k + i / 2][i % 2 * 2], weights[2 * k + i / 2][i % 2 * 2 + 1]);
#pragma unroll
      for (int n = 0; n < channels / 16; ++n) {
        load_blocks<true>(right, rows + 16 * k, blockIdx.z * channels + 16 * n);
#pragma unroll
        for (int i = 0; i < 2; ++i) multiply_add<T>(sums[2 * n + i], left, right[2 * i], right[2 * i + 1]);
      }
    }
  }

  // Calls visit(n, i, half, column) for each of a lane's scores, where `half` picks one of its two own rows.
  template <class Visit>
  __device__ static void for_each_score(Visit visit) {
#pragma unroll
    for (int i = 0; i < others / 2; ++i) visit(i / 4, i % 4, i / 2 % 2, i / 4 * 8 + lane() % 4 * 2 + i % 2);
  }

  __device__ void take_tile(int stage, int query_head, int first) {
    const Position* other = memory_.positions[stage];
    // The first partners never fall from one position to the next.
    if (!__any_sync(full_warp_mask,
                    own_[0].first_partner < first + others && other[0].first_partner <= own_position(1)))
      return;
    Scores scores = {};
    dot_rows(0, stage, scores);
    if (own_[1].first_partner > first || other[others - 1].first_partner > own_position(0)) {
      for_each_score([&](int n, int i, int half, int column) {
        if (own_[half].first_partner > first + column || other[column].first_partner > own_position(half))
          scores[n][i] = -INFINITY;
      });
    }
    const auto drop = [&](Scores& values) {
      if (in_.keys == nullptr) return;
      for_each_score([&](int n, int i, int half, int column) {
        const int own = own_position(half);
        values[n][i] *=
            owns_keys ? in_.kept(query_head, first + column, own) : in_.kept(query_head, own, first + column);
      });
    };
    if constexpr (is_forward) {
      extend_softmax(scores);
      drop(scores);
      add_product(sums_[0], scores, memory_.other[stage][1]);
    } else {
      // attention.cpp has the formula.
      Scores gradients = {};
      dot_rows(1, stage, gradients);
      drop(gradients);
      for_each_score([&](int n, int i, int half, int column) {
        const Position& query = owns_keys ? other[column] : own_[half];
        scores[n][i] = fast_exp(scores[n][i] * in_.spec.scale - query.log_sum);
        gradients[n][i] = scores[n][i] * (gradients[n][i] - query.dot);
      });
      add_product(sums_[0], gradients, memory_.other[stage][0]);
      if constexpr (owns_keys) {
        drop(scores);
        add_product(sums_[1], scores, memory_.other[stage][1]);
      }
    }
  }

  // Turns the scores into exponentials below the largest so far, and rescales the earlier sums to match.
  __device__ void extend_softmax(Scores& scores) {
    float largest[2] = {-INFINITY, -INFINITY}, shrink[2];
    for_each_score(
        [&](int n, int i, int half, int /*column*/) { largest[half] = fmaxf(largest[half], scores[n][i]); });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      largest[half] = fmaxf(largest_[half], max_lanes(largest[half], 4) * in_.spec.scale);
      shrink[half] = fast_exp(largest_[half] - largest[half]);
      largest_[half] = largest[half];
      denominators_[half] *= shrink[half];
    }
    for_each_score([&](int n, int i, int half, int /*column*/) {
      denominators_[half] += scores[n][i] = fast_exp(scores[n][i] * in_.spec.scale - largest[half]);
    });
#pragma unroll
    for (int i = 0; i < channels / 2; ++i) sums_[0][i / 4][i % 4] *= shrink[i / 2 % 2];
  }

  __device__ void store() const {
#pragma unroll
    for (int i = 0; i < 2 * results; ++i) {
      const int result = i / 2, half = i % 2, row = own_position(half), head = blockIdx.y;
      const HeadMatrix<T> matrix = is_forward    ? in_.output(in_.y, head)
                                   : !owns_keys  ? in_.q(in_.dqkv, head)
                                   : result == 0 ? in_.k(in_.dqkv, head)
                                                 : in_.v(in_.dqkv, head);
      float factor = result == 0 ? in_.spec.scale : 1;
      if constexpr (is_forward) {
        const float denominator = sum_lanes(denominators_[half], 4);
        factor = 1 / denominator;
        if (row < matrix.rows && lane() % 4 == 0)
          in_.log_sums[in_.row_index(head, row)] = largest_[half] + logf(denominator);
      }
#pragma unroll
      for (int n = 0; n < channels / 8; ++n) {
        if (const int column = blockIdx.z * channels + 8 * n + lane() % 4 * 2; matrix.has(row, column))
          reinterpret_cast<unsigned&>(matrix.at(row, column)) =
              pair_of<T>(factor * sums_[result][n][2 * half], factor * sums_[result][n][2 * half + 1]);
      }
    }
  }

  const AttentionArguments<T>& in_;
  Memory& memory_;
  Position own_[2];
  unsigned own_blocks_[own_matrices][Size / 16][4];
  float sums_[results][channels / 8][4] = {};
  float largest_[2] = {-1e30F, -1e30F}, denominators_[2] = {};
};

// Calls visit<Size>() with the smallest size that holds such a head.
template <class Visit>
auto dispatch_head_size(int head_size, Visit visit) {
  if (head_size <= 64) return visit.template operator()<64>();
  return head_size <= 128 ? visit.template operator()<128>() : visit.template operator()<256>();
}

template <class T, int Size, AttentionPass Pass>
void launch_mma_pass(const AttentionArguments<T>& in, const Context& ctx) {
  using Kernel = MmaAttention<T, Size, Pass>;
  Grid grid = in.grid(Kernel::owns_keys ? in.spec.kv_heads : in.spec.heads, Kernel::channels, mma_threads);
  grid.shared_bytes = sizeof(typename Kernel::Memory);
  launch(for_each_tile<T, mma_threads, Kernel::compute, Kernel::resident_blocks>, grid, ctx, in);
}

template <class T>
void launch_mma_passes(const AttentionArguments<T>& in, const Context& ctx) {
  dispatch_head_size(in.spec.head_size, [&]<int Size>() {
    if (in.dy == nullptr) return launch_mma_pass<T, Size, AttentionPass::forward>(in, ctx);
    launch_attention_dots(in, ctx);
    launch_mma_pass<T, Size, AttentionPass::query_grad>(in, ctx);
    launch_mma_pass<T, Size, AttentionPass::key_grad>(in, ctx);
  });
}

}  // namespace

bool suits_mma_attention(const Attention& op) {
  const std::size_t bytes = dispatch_head_size(op.spec.head_size, [&]<int Size>() {
    return sizeof(typename MmaAttention<__half, Size, AttentionPass::key_grad>::Memory);
  });
  return op.y.type != DType::f32 && op.spec.head_size % 8 == 0 && op.spec.head_size <= 256 &&
         has_mma_kernels() &&
         bytes <= static_cast<std::size_t>(device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin));
}

void launch_mma_attention(const AttentionGrad& grad, const int* first_sample, const Context& ctx) {
  if (grad.forward.y.type == DType::f16)
    return launch_mma_passes(AttentionArguments<__half>::of(grad, first_sample, ctx), ctx);
  launch_mma_passes(AttentionArguments<__nv_bfloat16>::of(grad, first_sample, ctx), ctx);
}

}  // namespace gputrain::nn::cuda
