// The CUDA kernels that move learned tokens into chunks and back.
#include "nn/cuda/primitives/select.cuh"
#include "nn/graph/learned_ops.hpp"

namespace gputrain::nn::cuda {
namespace {

__global__ __launch_bounds__(select_threads) void find_learned(int positions, int length, ChunkSizes sizes,
                                                               const int* labels, const float* row_mask,
                                                               int* learned, ChunkSpan* spans) {
  await_earlier_kernels();
  const int count = select_indices(
      positions, [&](int i) { return row_mask[i / length] != 0 && labels[i] != ignored_label; },
      [&](int place, int i) { learned[place] = i; });
  if (threadIdx.x == 0) sizes.divide(count, spans);
}

// A block takes one row of the chunk, here and in the next kernel.
template <class T, int V>
__global__ void gather_learned(unsigned packs, const int* learned, const ChunkSpan* span, const Pack<T, V>* x,
                               const int* labels, Pack<T, V>* chunk, int* chunk_labels, float* chunk_mask) {
  await_earlier_kernels();
  const int position = span->position_of(learned, blockIdx.x);
  for (unsigned pack = threadIdx.x; pack < packs; pack += blockDim.x)
    chunk[Index{blockIdx.x} * packs + pack] = position < 0 ? Pack<T, V>{} : x[Index(position) * packs + pack];
  if (threadIdx.x != 0) return;
  chunk_labels[blockIdx.x] = position < 0 ? ignored_label : labels[position];
  if (blockIdx.x == 0) *chunk_mask = 1;
}

template <class T, int V>
__global__ void scatter_learned(unsigned packs, const int* learned, const ChunkSpan* span,
                                const Pack<T, V>* dchunk, Pack<T, V>* dx) {
  await_earlier_kernels();
  const int position = span->position_of(learned, blockIdx.x);
  for (unsigned pack = threadIdx.x; position >= 0 && pack < packs; pack += blockDim.x)
    dx[Index(position) * packs + pack] = dchunk[Index{blockIdx.x} * packs + pack];
}

void launch_find_learned(const FindLearned& op, const Context& ctx) {
  launch(find_learned, {1, select_threads}, ctx, op.labels.size(), op.labels.shape.w, op.sizes, op.labels,
         op.row_mask, op.learned, op.spans);
}

Grid block_for_each_row(const Tensor& chunk) { return {static_cast<unsigned>(chunk.shape.w), 128}; }

void launch_gather_learned(const GatherLearned& op, const Context& ctx) {
  dispatch_pack(op.x.type, op.x.shape.c, [&]<class T, int V>() {
    launch(gather_learned<T, V>, block_for_each_row(op.chunk), ctx, op.x.shape.c / V, op.learned, op.span,
           op.x, op.labels, op.chunk, op.chunk_labels, op.chunk_mask);
  });
}

void launch_scatter_learned(const ScatterLearned& op, const Context& ctx) {
  dispatch_pack(op.dx.type, op.dx.shape.c, [&]<class T, int V>() {
    launch(scatter_learned<T, V>, block_for_each_row(op.dchunk), ctx, op.dx.shape.c / V, op.learned, op.span,
           op.dchunk, op.dx);
  });
}

const Registration learned_kernels([] {
  register_kernels(launch_find_learned, launch_gather_learned, launch_scatter_learned);
});

}  // namespace
}  // namespace gputrain::nn::cuda
