// Attention on the tensor cores of any card from compute capability 8.0, for 16-bit types. A block owns a
// tile of queries or of keys, and the tiles of the others pass through its shared memory.
#include "nn/cuda/attention/warp_rows.cuh"

namespace gputrain::nn::cuda {
namespace {

constexpr int mma_threads = 32 * side / 16;

// `Size` is that of a head, or larger.
template <class T, int Size, AttentionPass Pass>
class MmaAttention {
 public:
  static constexpr bool is_forward = Pass == AttentionPass::forward,
                        owns_keys = Pass == AttentionPass::key_grad;
  static constexpr int others = Size == 64 && is_forward ? 64 : 32;        // The positions in a tile of them.
  static constexpr int channels = owns_keys ? std::min(Size, 128) : Size;  // That one block writes.
  using Warp = WarpRows<T, others, channels, Pass>;

  // More blocks hide more latency, where their sums leave enough registers.
  static constexpr int resident_blocks = Size == 64 ? 3 : 1;

  using Row = T[Size + 8];  // The padding spreads rows over the banks.
  struct Memory {
    alignas(16) Row own[Warp::own_matrices][side];
    Row other[2][2][others];  // By stage and matrix.
    typename Warp::Positions positions[2];
  };

  __device__ static void compute(const AttentionArguments<T>& in) {
    extern __shared__ float4 attention_memory[];
    MmaAttention(in, *reinterpret_cast<Memory*>(attention_memory)).run();
  }

 private:
  using Scores = typename Warp::Scores;
  static constexpr bool keeps_own = !owns_keys && Size <= 128;  // In registers.

  __device__ MmaAttention(const AttentionArguments<T>& in, Memory& memory)
      : in_(in), memory_(memory), warp_(in, in.first + first_own_row()) {}

  __device__ static int first_own_row() { return threadIdx.x / 32 * 16; }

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

  __device__ void run() {
    const int group = in_.spec.group_size(), first = warp_.first_other();
    __syncthreads();  // The block may have had another tile before.
    start_loading_pair(!owns_keys, blockIdx.y, in_.first, memory_.own);
    int head = owns_keys ? blockIdx.y * group : blockIdx.y / group, start = first;
    typename Warp::Position next{};
    const auto fetch = [&](int stage) {
      start_loading_pair(owns_keys, head, start, memory_.other[stage]);
      if (threadIdx.x < others) next = warp_.describe(owns_keys, head, start + threadIdx.x);
    };
    fetch(0);
    const int end = first + others * warp_.count_tiles(),
              steps = (end - first) / others * (owns_keys ? group : 1);
    warp_.start(blockIdx.y);
    await_copies<1>();
    __syncthreads();
#pragma unroll
    for (int i = 0; keeps_own && i < Warp::own_matrices * Size / 16; ++i)
      load_blocks(own_blocks_[i / (Size / 16)][i % (Size / 16)],
                  &memory_.own[i / (Size / 16)][first_own_row()], i % (Size / 16) * 16);

    for (int step = 0; step < steps; ++step) {
      if (threadIdx.x < others) memory_.positions[step % 2].set(threadIdx.x, next);
      await_copies<0>();
      __syncthreads();
      const int query_head = owns_keys ? head : blockIdx.y, current = start;
      if ((start += others) == end) start = first, ++head;
      if (step + 1 < steps) fetch(1 - step % 2);
      take_tile(step % 2, query_head, current);
    }
    warp_.finish(blockIdx.y, [&](int result, int half, int channel, unsigned pair) {
      const HeadMatrix<T> matrix = warp_.result_matrix(result, blockIdx.y);
      const int row = warp_.own_position(half), column = blockIdx.z * channels + channel;
      if (matrix.has(row, column)) reinterpret_cast<unsigned&>(matrix.at(row, column)) = pair;
    });
  }

  template <bool Transposes = false>
  __device__ static void load_blocks(unsigned (&blocks)[4], const Row* rows, int column) {
    load_16x16<Transposes>(blocks, &rows[Warp::lane() % 16][column + Warp::lane() / 16 * 8]);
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

  __device__ void add_product(int result, const Scores& scores, const Row* rows) {
    typename Warp::Weights left;
    Warp::round(scores, left);
#pragma unroll
    for (int k = 0; k < others / 16; ++k) {
#pragma unroll
      for (int n = 0; n < channels / 16; ++n) {
        unsigned right[4];
        load_blocks<true>(right, rows + 16 * k, blockIdx.z * channels + 16 * n);
#pragma unroll
        for (int i = 0; i < 2; ++i)
          multiply_add<T>(warp_.sums[result][2 * n + i], left[k], right[2 * i], right[2 * i + 1]);
      }
    }
  }

  __device__ void take_tile(int stage, int query_head, int first) {
    const typename Warp::Positions& other = memory_.positions[stage];
    if (!__any_sync(full_warp_mask, warp_.own[0].first_partner < first + others &&
                                        other.first_partner[0] <= warp_.own_position(1)))
      return;
    Scores scores = {};
    dot_rows(0, stage, scores);
    warp_.mask(scores, other, first);
    const auto drop = [&](Scores& values) {
      if (in_.keys == nullptr) return;
      Warp::for_each_score([&](int n, int i, int half, int column) {
        const int own = warp_.own_position(half);
        values[n][i] *=
            owns_keys ? in_.kept(query_head, first + column, own) : in_.kept(query_head, own, first + column);
      });
    };
    if constexpr (is_forward) {
      warp_.extend_softmax(scores);
      drop(scores);
      add_product(0, scores, memory_.other[stage][1]);
    } else {
      Scores gradients = {};
      dot_rows(1, stage, gradients);
      drop(gradients);
      warp_.restore_softmax(scores, other);
      warp_.differentiate(gradients, scores, other);
      add_product(0, gradients, memory_.other[stage][0]);
      if constexpr (owns_keys) {
        drop(scores);
        add_product(1, scores, memory_.other[stage][1]);
      }
    }
  }

  const AttentionArguments<T>& in_;
  Memory& memory_;
  Warp warp_;
  unsigned own_blocks_[Warp::own_matrices][Size / 16][4];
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
