// The CUDA kernels of embedding.
#include "nn/cuda/primitives/common.cuh"
#include "nn/graph/attention_ops.hpp"

namespace gputrain::nn::cuda {
namespace {

// A warp takes a stretch of one sample. It first looks back for the start of the document in
// which that begins, and then carries the start along.
constexpr int positions_per_warp = 256;

__global__ void find_positions(int length, int end_token, const int* tokens, int* positions) {
  await_earlier_kernels();
  tokens += Index{blockIdx.x} * length;
  positions += Index{blockIdx.x} * length;
  const int begin = blockIdx.y * positions_per_warp;
  const auto starts_from = [&](int first) {
    const int own = first + threadIdx.x;
    return __ballot_sync(full_warp_mask, own < length && starts_document(tokens, own, end_token));
  };
  int start = end_token == -1 || begin == 0 ? 0 : -1;
  for (int first = begin - 32; start < 0; first -= 32) {
    if (const unsigned starts = starts_from(first)) start = first + 31 - __clz(starts);
  }
  for (int first = begin; first < min(begin + positions_per_warp, length); first += 32) {
    const unsigned starts = starts_from(first);
    const auto last_of = [&](unsigned lanes) { return lanes == 0 ? start : first + 31 - __clz(lanes); };
    const int own = first + threadIdx.x;
    if (own < length) positions[own] = own - last_of(starts & (full_warp_mask >> (31 - threadIdx.x)));
    start = last_of(starts);
  }
}

template <class T, int V>
__global__ void embedding(Index count, unsigned packs, const int* indices, const Pack<T, V>* table,
                          Pack<T, V>* y) {
  await_earlier_kernels();
  const Index index = thread_index();
  if (index >= count) return;
  const Index pixel = index / packs;
  const int row = indices[pixel];
  y[index] = row < 0 ? Pack<T, V>{} : table[Index(row) * packs + (index - pixel * packs)];
}

// A block owns the rows of the table whose number modulo row_owners is its blockIdx.x, and a thread one
// column of those. The block goes through all indices, and adds the gradients of its own in order. Each sum
// thus has one thread and repeats bit for bit; it is atomic only so that the thread need not wait for it.
constexpr unsigned row_owners = 512;

template <class T>
__global__ __launch_bounds__(block_threads) void embedding_grad(Index count, unsigned width,
                                                                int padding_index, const int* indices,
                                                                const T* dy, float* dtable) {
  await_earlier_kernels();
  constexpr unsigned chunk = 16 * block_threads, words = chunk / 32, depth = 8;
  __shared__ unsigned masks[words], match_count;
  __shared__ std::uint16_t matches[chunk];
  const unsigned column = blockIdx.y * block_threads + threadIdx.x;
  for (Index first = 0; first < count; first += chunk) {
    int rows[chunk / block_threads];
#pragma unroll
    for (unsigned i = 0; i < chunk / block_threads; ++i) {
      const Index pixel = first + i * block_threads + threadIdx.x;
      rows[i] = pixel < count ? indices[pixel] : -1;
    }
#pragma unroll
    for (unsigned i = 0; i < chunk / block_threads; ++i) {
      const unsigned mask = __ballot_sync(
          full_warp_mask, rows[i] >= 0 && rows[i] != padding_index && rows[i] % row_owners == blockIdx.x);
      if (threadIdx.x % 32 == 0) masks[(i * block_threads + threadIdx.x) / 32] = mask;
    }
    __syncthreads();
    if (threadIdx.x < words) {
      unsigned next = 0;
      for (unsigned word = 0; word < threadIdx.x; ++word) next += __popc(masks[word]);
      for (unsigned mask = masks[threadIdx.x]; mask != 0; mask &= mask - 1)
        matches[next++] = 32 * threadIdx.x + __ffs(mask) - 1;
      if (threadIdx.x == words - 1) match_count = next;
    }
    __syncthreads();
    for (unsigned match = 0; match < match_count && column < width; match += depth) {
      T gradients[depth];
#pragma unroll
      for (unsigned i = 0; i < depth; ++i) {
        const Index pixel = first + matches[min(match + i, match_count - 1)];
        rows[i] = indices[pixel];
        gradients[i] = dy[pixel * width + column];
      }
#pragma unroll
      for (unsigned i = 0; i < depth; ++i) {
        if (match + i < match_count)
          atomicAdd(dtable + Index(rows[i]) * width + column, static_cast<float>(gradients[i]));
      }
    }
  }
}

void launch_find_positions(const CustomOp& op, const Context& ctx) {
  const Shape& shape = op["tokens"].shape;
  launch(find_positions, {{unsigned(shape.n), unsigned(ceil_div(shape.w, positions_per_warp))}, 32}, ctx,
         shape.w, op.attribute<int>("end_token"), op["tokens"], op["positions"]);
}

void launch_embedding(const CustomOp& op, const Context& ctx) {
  const Tensor& y = op["y"];
  dispatch_pack(y.type, y.shape.c, [&]<class T, int V>() {
    launch(embedding<T, V>, one_thread_each(y.size() / V), ctx, y.size() / V, y.shape.c / V, op["indices"],
           op["table"], y);
  });
}

void launch_embedding_grad(const CustomOp& op, const Context& ctx) {
  const Tensor& dy = op["dy"];
  const unsigned width = dy.shape.c;
  const Grid grid{{std::min<unsigned>(row_owners, op["dtable"].shape.n), ceil_div(width, block_threads)},
                  block_threads};
  dispatch_type(dy.type, [&]<class T>() {
    launch(embedding_grad<T>, grid, ctx, dy.shape.pixels(), width, op.attribute<int>("padding_index"),
           op["indices"], dy, op["dtable"]);
  });
}

const Registration embedding_kernels([] {
  register_kernel("find_positions", launch_find_positions);
  register_kernel("embedding", launch_embedding);
  register_kernel("embedding_grad", launch_embedding_grad);
});

}  // namespace
}  // namespace gputrain::nn::cuda
