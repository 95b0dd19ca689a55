// Attention's backward pass with Hopper's own instructions. As in FlashAttention-3, two warpgroups own 64
// positions each, while a third loads their tiles ahead.
//
// A block takes some of the query heads that share a head of keys, one after the other. The blocks with the
// remaining ones are in its cluster, and they add up the keys' gradients through their shared memory.
#include <cooperative_groups.h>

#include "nn/cuda/attention/warp_rows.cuh"
#include "nn/cuda/primitives/hopper.cuh"

namespace gputrain::nn::cuda {
namespace {

constexpr int warpgroups = 2, consumers = warpgroups * warpgroup_threads;

template <class T>
struct HopperArguments {
  CUtensorMap qkv, dy;  // Their axes are the channel, the head, the position and the sample.
  AttentionArguments<T> attention;
  int parts;  // The number of blocks that share the query heads of a head of keys.
};

// `Size` is that of a head, or larger.
template <class T, int Size, AttentionPass Pass>
class HopperAttention {
  using Rows = WarpRows<T, side, Size, Pass>;
  static constexpr bool owns_keys = Rows::owns_keys;
  static constexpr int panels = Size / Panel::side;
  static constexpr int stages = Size == 128 && !owns_keys ? 3 : 4;
  static constexpr int own_stages = owns_keys ? 1 : 2;  // The next head's queries are loaded ahead too.
  static constexpr int consumer_registers = Size == 128 ? 240 : 232;
  static constexpr int producer_registers = 504 - warpgroups * consumer_registers;
  // A tile's last products run on beside the next tile's first, where there are registers for both.
  static constexpr bool overlaps_tiles = Size == 64 || !owns_keys;
  using Tile = Panel[panels];

 public:
  struct Memory {
    Tile own[own_stages][warpgroups][2];
    Tile other[stages][2];
    typename Rows::Positions positions[stages];
    PhaseBarrier own_filled[own_stages], own_read[own_stages], filled[stages], read[stages];
  };

  __device__ HopperAttention(const HopperArguments<T>& given, const AttentionArguments<T>& in, Memory& memory,
                             int first_head)
      : given_(given),
        in_(in),
        memory_(memory),
        rows_(in, in.first + threadIdx.x / 32 * 16),
        first_head_(first_head),
        heads_(in.spec.group_size() / given.parts),
        kv_head_(first_head / in.spec.group_size()) {}

  __device__ void run() {
    if (threadIdx.x == 0) {
      for (int i = 0; i < stages; ++i) memory_.filled[i].init(side + 1), memory_.read[i].init(consumers);
      for (int i = 0; i < own_stages; ++i) memory_.own_filled[i].init(1), memory_.own_read[i].init(consumers);
    }
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    __syncthreads();
    await_earlier_kernels();
    allow_next_kernel();
    if (threadIdx.x == consumers + side) load_own(0);
    first_ = rows_.first_other();
    end_ = first_ + side * rows_.count_tiles();
    if (threadIdx.x >= consumers) {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(producer_registers));
      produce();
    } else {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(consumer_registers));
      consume();
    }
  }

 private:
  __device__ static int warpgroup() {
    return __shfl_sync(full_warp_mask, threadIdx.x / warpgroup_threads, 0);
  }
  __device__ static int first_row() { return threadIdx.x % warpgroup_threads / 32 * 16; }
  __device__ static int own_row(int half) { return first_row() + 8 * half + Rows::lane() / 4; }
  __device__ static std::uint16_t* at(Tile& tile, int row, int column) {
    return tile[column / Panel::side].at(row, column % Panel::side);
  }

  __device__ void load(Tile (&tiles)[2], bool are_queries, int head, int first, PhaseBarrier& barrier) const {
#pragma unroll
    for (int i = 0; i < 2 * panels; ++i) {
      const int matrix = i / panels;
      tiles[matrix][i % panels].start_loading(
          are_queries && matrix == 1 ? given_.dy : given_.qkv,
          {i % panels * Panel::side,
           are_queries ? head : in_.spec.heads + matrix * in_.spec.kv_heads + kv_head_, first, in_.sample},
          barrier);
    }
  }

  __device__ void load_own(int head) const {
    const int stage = head % own_stages;
    memory_.own_read[stage].await_end_of(head / own_stages - 1);
    memory_.own_filled[stage].arrive_and_announce(sizeof memory_.own[0]);
#pragma unroll
    for (int i = 0; i < warpgroups; ++i)
      load(memory_.own[stage][i], !owns_keys, first_head_ + head, in_.first + i * side,
           memory_.own_filled[stage]);
  }

  // A thread describes each position of a tile, and one more starts the copies.
  __device__ void produce() const {
    const int thread = threadIdx.x - consumers;
    for (int head = 0, step = 0; head < heads_ && thread <= side; ++head) {
      if (!owns_keys && head > 0 && thread == side) load_own(head);
      for (int first = first_; first < end_; first += side, ++step) {
        const int stage = step % stages;
        if (thread < side) {
          const auto position = rows_.describe(owns_keys, first_head_ + head, first + thread);
          memory_.read[stage].await_end_of(step / stages - 1);
          memory_.positions[stage].set(thread, position);
          memory_.filled[stage].arrive();
        } else {
          memory_.read[stage].await_end_of(step / stages - 1);
          memory_.filled[stage].arrive_and_announce(sizeof memory_.other[0]);
          load(memory_.other[stage], owns_keys, first_head_ + head, first, memory_.filled[stage]);
        }
      }
    }
  }

  __device__ void consume() {
    group_ = warpgroup();
    const int own_first = in_.first + group_ * side;
    const int first_partner = rows_.describe(!owns_keys, first_head_, own_first).first_partner;
    if constexpr (owns_keys) take_own(0);
    for (int head = 0, step = 0; head < heads_; ++head) {
      if constexpr (!owns_keys) take_own(head);
      for (int first = first_; first < end_; first += side, ++step) {
        const int stage = step % stages;
        memory_.filled[stage].await_end_of(step / stages);
        const bool meets =
            first_partner < first + side && memory_.positions[stage].first_partner[0] < own_first + side;
        if (__any_sync(full_warp_mask, meets)) {
          take_tile(memory_.other[stage], memory_.positions[stage], first);
        } else if (overlaps_tiles) {
          finish_tile<0>();
        }
        unreleased_ = stage;
        if (!overlaps_tiles) finish_tile<0>();
      }
      if constexpr (!owns_keys) {
        store(first_head_ + head);
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        memory_.own_read[head % own_stages].arrive();
      }
    }
    if constexpr (owns_keys) store(kv_head_);
  }

  __device__ void take_own(int head) {
    own_ = memory_.own[head % own_stages][group_];
    rows_.start(first_head_ + head);
    if constexpr (!owns_keys) return find_dots(head);
    memory_.own_filled[head % own_stages].await_end_of(head / own_stages);
  }

  // Does the work of attention_dots, with the dy that is loaded anyway.
  __device__ void find_dots(int head) {
    const HeadMatrix<T> matrix = in_.output(in_.y, first_head_ + head);
    const auto column = [](int i) { return i / 2 * 32 + Rows::lane() % 4 * 8; };
    PackedPairs<T, 8> y[Size / 16] = {};
#pragma unroll
    for (int i = 0; i < Size / 16; ++i) {
      if (matrix.has(rows_.own_position(i % 2), column(i)))
        y[i] = reinterpret_cast<const PackedPairs<T, 8>&>(matrix.at(rows_.own_position(i % 2), column(i)));
    }
    memory_.own_filled[head % own_stages].await_end_of(head / own_stages);
    float dots[2] = {};
#pragma unroll
    for (int i = 0; i < Size / 16; ++i) {
      const auto dy = *reinterpret_cast<const PackedPairs<T, 8>*>(at(own_[1], own_row(i % 2), column(i)));
#pragma unroll
      for (int j = 0; j < 8; ++j) dots[i % 2] += y[i][j] * dy[j];
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      rows_.own[half].dot = sum_lanes(dots[half], 4);
      if (rows_.own_position(half) < in_.spec.length && Rows::lane() % 4 == 0)
        in_.dots[in_.row_index(first_head_ + head, rows_.own_position(half))] = rows_.own[half].dot;
    }
  }

  // Starts the dot products of the own rows with the others' rows. The own rows stay in shared memory: in
  // registers they are no faster, and the ptxas of CUDA 13.0 then overwrites them with the weights.
  __device__ void start_dot_rows(typename Rows::Scores& scores, int matrix, const Tile& other) {
    const auto columns = [](const Tile& tile, int k) { return tile[k / 4].descriptor(0, k % 4 * 16); };
    start_group_of_products([&] {
      start_product<T, false>(scores, columns(own_[matrix], 0), columns(other, 0));
#pragma unroll
      for (int k = 1; k < Size / 16; ++k)
        start_product<T, true>(scores, columns(own_[matrix], k), columns(other, k));
    });
  }

  __device__ void pin_results() {
#pragma unroll
    for (int result = 0; result < Rows::results; ++result) pin(weights_[result]), pin(rows_.sums[result]);
  }

  // Waits for the last tile's products, after which `Later` groups have been started, and frees its stage.
  template <int Later>
  __device__ void finish_tile() {
    await_products<Later>();
    pin_results();
    if (unreleased_ >= 0) memory_.read[unreleased_].arrive();
    unreleased_ = -1;
  }

  __device__ void take_tile(const Tile (&other)[2], const typename Rows::Positions& positions, int first) {
    typename Rows::Scores scores, gradients;
    start_dot_rows(scores, 0, other[0]);
    start_dot_rows(gradients, 1, other[1]);
    overlaps_tiles ? finish_tile<1>() : await_products<1>();
    pin(scores);
    rows_.mask(scores, positions, first);
    rows_.restore_softmax(scores, positions);
    pin(scores);
    await_products<0>();
    pin(gradients);
    rows_.differentiate(gradients, scores, positions);
    Rows::round(gradients, weights_[0]);
    if constexpr (owns_keys) Rows::round(scores, weights_[1]);
    pin_results();
    start_group_of_products([&] {
#pragma unroll
      for (int i = 0; i < Rows::results * 4 * panels; ++i) {
        const int result = i / (4 * panels), k = i / panels % 4, panel = i % panels;
        start_adding_product<T>(rows_.sums[result] + 8 * panel, weights_[result][k],
                                other[result][panel].descriptor(16 * k, 0));
      }
    });
  }

  // A warp's rows pass through its part of the own tiles, so that they are stored in whole packs.
  __device__ void store(int head) {
    if (overlaps_tiles) finish_tile<0>();
    asm volatile("bar.sync %0, %1;" ::"r"(1 + group_), "n"(warpgroup_threads) : "memory");
    rows_.finish(head, [&](int result, int half, int column, unsigned pair) {
      *reinterpret_cast<unsigned*>(at(own_[result], own_row(half), column)) = pair;
    });
    const auto cluster = cooperative_groups::this_cluster();
    const int parts = owns_keys ? given_.parts : 1;
    const auto synchronize = [&] { parts > 1 ? cluster.sync() : __syncwarp(); };
    synchronize();
    constexpr int packs = Size / 8, rows_at_once = 32 / packs;
#pragma unroll 2
    for (int i = parts > 1 ? cluster.block_rank() : 0; i < Rows::results * 16 / rows_at_once; i += parts) {
      const int result = i * rows_at_once / 16, column = Rows::lane() % packs * 8;
      const int row = first_row() + i * rows_at_once % 16 + Rows::lane() / packs;
      auto* own = reinterpret_cast<PackedPairs<T, 8>*>(at(own_[result], row, column));
      PackedPairs<T, 8> values = *own;
      if (parts > 1) {
        float sums[8] = {};
        for (int part = 0; part < parts; ++part) {
          values = *cluster.map_shared_rank(own, part);
#pragma unroll
          for (int j = 0; j < 8; ++j) sums[j] += values[j];
        }
#pragma unroll
        for (int j = 0; j < 4; ++j) values.pairs[j] = pair_of<T>(sums[2 * j], sums[2 * j + 1]);
      }
      const HeadMatrix<T> matrix = rows_.result_matrix(result, head);
      if (const int position = in_.first + group_ * side + row; matrix.has(position, column))
        reinterpret_cast<PackedPairs<T, 8>&>(matrix.at(position, column)) = values;
    }
    synchronize();
  }

  const HopperArguments<T>& given_;
  const AttentionArguments<T>& in_;
  Memory& memory_;
  Rows rows_;
  int first_head_, heads_, kv_head_;
  int first_, end_;  // Of the others.
  int group_;
  Tile* own_;
  typename Rows::Weights weights_[Rows::results];
  int unreleased_ = -1;  // The stage that unfinished products may still read.
};

// The blocks that start last have the least to do: they own a sample's last keys, or its first queries.
template <class T, int Size, AttentionPass Pass>
__global__ __launch_bounds__(consumers + warpgroup_threads,
                             1) void hopper_attention(const __grid_constant__ HopperArguments<T> given) {
  using Block = HopperAttention<T, Size, Pass>;
  extern __shared__ __align__(1024) char hopper_memory[];
  AttentionArguments<T> in = given.attention;
  const unsigned across = in.spec.kv_heads * given.parts;
  const unsigned index = Pass == AttentionPass::key_grad ? blockIdx.x : gridDim.x - 1 - blockIdx.x;
  in.take_tile(index / across, warpgroups * side);
  Block(given, in, *reinterpret_cast<typename Block::Memory*>(hopper_memory),
        index % across * (in.spec.heads / across))
      .run();
}

CUtensorMap map_of_heads(const Tensor& tensor, const AttentionSpec& spec, const Context& ctx) {
  CUtensorMap map{};
  void* encode = nullptr;
#if CUDART_VERSION >= 12050
  check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &encode, 12000, 0), "to find a function");
#else
  check(cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &encode, 0), "to find a function");
#endif
  const cuuint64_t size = spec.head_size, width = tensor.shape.c, length = spec.length;
  const cuuint64_t sizes[] = {size, width / size, length, static_cast<cuuint64_t>(tensor.shape.n)};
  const cuuint64_t strides[] = {2 * size, 2 * width, 2 * width * length};
  const cuuint32_t box[] = {Panel::side, 1, Panel::side, 1}, steps[] = {1, 1, 1, 1};
  check(static_cast<cudaError_t>(reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(encode)(
            &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, ctx.data<void>(tensor), sizes, strides, box, steps,
            CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)),
        "to describe a tensor");
  return map;
}

// Blocks take very unequal times, so each multiprocessor needs several. But each block takes time to start,
// and clusters of over three leave some multiprocessors unused.
int count_parts(const AttentionSpec& spec, std::int64_t tiles) {
  constexpr int largest_cluster = 8;
  const int multiprocessors = device_attribute(cudaDevAttrMultiProcessorCount);
  int parts = 1;
  for (int more = 2; more <= largest_cluster; ++more) {
    if (spec.group_size() % more == 0 &&
        tiles * spec.kv_heads * parts < (more <= 3 ? 6 : 2) * multiprocessors)
      parts = more;
  }
  return parts;
}

template <class T, int Size>
void launch_hopper_passes(const AttentionGrad& grad, const Context& ctx) {
  const Attention& op = grad.forward;
  const int tiles = op.y.shape.n * ceil_div(op.spec.length, warpgroups * side);
  const HopperArguments<T> given{map_of_heads(op.qkv, op.spec, ctx), map_of_heads(grad.dy, op.spec, ctx),
                                 AttentionArguments<T>::of(grad, nullptr, ctx), count_parts(op.spec, tiles)};
  const auto launch_pass = [&]<AttentionPass Pass>() {
    launch(hopper_attention<T, Size, Pass>,
           {.blocks = unsigned(tiles * op.spec.kv_heads * given.parts),
            .threads = consumers + warpgroup_threads,
            .shared_bytes = sizeof(typename HopperAttention<T, Size, Pass>::Memory),
            .cluster = unsigned(Pass == AttentionPass::key_grad ? given.parts : 1)},
           ctx.stream, given);
  };
  launch_pass.template operator()<AttentionPass::query_grad>();
  launch_pass.template operator()<AttentionPass::key_grad>();
}

}  // namespace

void launch_hopper_attention_grad(const AttentionGrad& grad, const Context& ctx) {
  const bool is_small = grad.forward.spec.head_size <= 64;
  if (grad.forward.y.type == DType::f16)
    return (is_small ? launch_hopper_passes<__half, 64> : launch_hopper_passes<__half, 128>)(grad, ctx);
  (is_small ? launch_hopper_passes<__nv_bfloat16, 64> : launch_hopper_passes<__nv_bfloat16, 128>)(grad, ctx);
}

}  // namespace gputrain::nn::cuda
