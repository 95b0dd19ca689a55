// The kernels that prepare the further inputs of cuDNN's attention.
#include "nn/cuda/cudnn_cublas/cudnn_attention.hpp"
#include "nn/cuda/primitives/select.cuh"

namespace gputrain::nn::cuda {
namespace {

__global__ __launch_bounds__(select_threads) void find_documents(AttentionSpec spec, int tokens,
                                                                 const int* positions, RaggedBatch batch) {
  await_earlier_kernels();
  std::int64_t* starts = batch.offsets(RaggedBatch::in_log_sums);  // They become offsets at the end.
  const int count = select_indices(
      tokens, [&](int token) { return positions[token] == 0; },
      [&](int document, int token) {
        if (document <= batch.capacity) starts[document] = token;
      });
  const std::int64_t end =
      count <= batch.capacity ? tokens : starts[batch.capacity] / spec.length * spec.length;
  const auto start_of = [&](int document) {
    return document < count && starts[document] < end ? starts[document] : end;
  };
  for (int document = threadIdx.x; document <= batch.capacity; document += blockDim.x) {
    batch.offsets(RaggedBatch::in_qkv)[document] = start_of(document) * spec.qkv_width();
    batch.offsets(RaggedBatch::in_y)[document] = start_of(document) * spec.width();
    if (document < batch.capacity) batch.lengths()[document] = start_of(document + 1) - start_of(document);
  }
  __syncthreads();
  for (int document = threadIdx.x; document <= batch.capacity; document += blockDim.x)
    starts[document] = start_of(document) * spec.heads;
  if (threadIdx.x == 0) *batch.samples_taken() = end / spec.length;
}

__global__ void dropout_seed(const RandomKey* keys, int stream, std::int64_t* seed_and_offset) {
  await_earlier_kernels();
  seed_and_offset[0] = static_cast<std::int64_t>(keys[0].at(stream).bits);
  seed_and_offset[1] = 0;
}

}  // namespace

void launch_find_documents(const Attention& op, const RaggedBatch& batch, const Context& ctx) {
  launch(find_documents, {1, select_threads}, ctx, op.spec, op.positions.size(), op.positions, batch);
}

void launch_dropout_seed(const Attention& op, std::int64_t* seed_and_offset, const Context& ctx) {
  launch(dropout_seed, {1, 1}, ctx, op.keys, op.spec.stream, seed_and_offset);
}

}  // namespace gputrain::nn::cuda
