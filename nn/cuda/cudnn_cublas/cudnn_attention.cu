// The kernels that prepare the further inputs of cuDNN's attention.
#include "nn/cuda/cudnn_cublas/cudnn_attention.hpp"
#include "nn/cuda/primitives/common.cuh"

namespace gputrain::nn::cuda {
namespace {

// The bias is finite, since a tile in which every score is minus infinity would give NaN. A block takes one
// query.
template <class T>
__global__ void document_bias(AttentionSpec spec, const int* positions, T* bias) {
  await_earlier_kernels();
  const int query = blockIdx.x % spec.length;
  for (int key = threadIdx.x; key < spec.length; key += blockDim.x)
    bias[Index{blockIdx.x} * spec.length + key] =
        static_cast<T>(spec.attends(positions + (blockIdx.x - query), query, key) ? 0.0F : -30'000.0F);
}

__global__ void dropout_seed(const RandomKey* keys, int stream, std::int64_t* seed_and_offset) {
  await_earlier_kernels();
  seed_and_offset[0] = static_cast<std::int64_t>(keys[0].at(stream).bits);
  seed_and_offset[1] = 0;
}

}  // namespace

void prepare_attention(const Attention& op, const AttentionExtras& extras, const Context& ctx) {
  if (op.keys) launch(dropout_seed, {1, 1}, ctx, op.keys, op.spec.stream, extras.seed_and_offset);
  if (!op.positions) return;
  dispatch_type(op.qkv.type, [&]<class T>() {
    launch(document_bias<T>, {static_cast<unsigned>(op.positions.size()), block_threads}, ctx, op.spec,
           op.positions, extras.bias);
  });
}

}  // namespace gputrain::nn::cuda
