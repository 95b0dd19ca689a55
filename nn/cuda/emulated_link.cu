#include "nn/cuda/emulated_link.hpp"
#include "nn/cuda/primitives/common.cuh"

namespace gputrain::nn::cuda {
namespace {

constexpr unsigned emulation_threads = 1024;

__global__ __launch_bounds__(emulation_threads) void emulated_exchange(uint4* packs, Index count,
                                                                       StepTimes::Nanoseconds duration) {
  const StepTimes::Nanoseconds end = now() + duration;
  constexpr int depth = 8;
  const Index stride = Index{gridDim.x} * blockDim.x;
  for (int round = 0; round < 2; ++round) {
    for (Index first = thread_index(); first < count; first += depth * stride) {
      uint4 loaded[depth];
#pragma unroll
      for (int i = 0; i < depth; ++i) {
        if (first + i * stride < count) loaded[i] = __ldcg(packs + first + i * stride);
      }
#pragma unroll
      for (int i = 0; i < depth; ++i) {
        if (first + i * stride < count) __stcg(packs + first + i * stride, loaded[i]);
      }
    }
  }
  while (threadIdx.x == 0 && now() < end) {
  }
  __syncthreads();
}

}  // namespace

// A block that takes all of a multiprocessor's shared memory has the multiprocessor to itself.
void launch_emulated_exchange(const Link& link, const ExchangeSpec& spec, void* values, void* stream) {
  const int shared_bytes = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  check(cudaFuncSetAttribute(emulated_exchange, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
        "to load a kernel");
  emulated_exchange<<<link.multiprocessors(), emulation_threads, shared_bytes,
                      static_cast<cudaStream_t>(stream)>>>(
      static_cast<uint4*>(values), spec.count * size_of(spec.type) / sizeof(uint4),
      static_cast<StepTimes::Nanoseconds>(1e9 * link.seconds(spec)));
  check(cudaGetLastError(), "to launch a kernel");
}

}  // namespace gputrain::nn::cuda
