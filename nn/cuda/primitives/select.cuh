// Lists the indices at which a condition holds, in order, with one block of threads.
#pragma once

#include "nn/cuda/primitives/common.cuh"

namespace gputrain::nn::cuda {

constexpr unsigned select_threads = 1024;

// Calls store(place, index) for each index below `count` that `holds`, where `place` counts the earlier ones.
// Returns how many there are. All select_threads threads of the block must call this.
template <class Holds, class Store>
__device__ int select_indices(int count, Holds holds, Store store) {
  __shared__ int of_warps[select_threads / 32];
  const unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  int total = 0;
  for (int first = 0; first < count; first += select_threads) {
    const int index = first + threadIdx.x;
    const bool is_selected = index < count && holds(index);
    const unsigned selected = __ballot_sync(full_warp_mask, is_selected);
    if (lane == 0) of_warps[warp] = __popc(selected);
    __syncthreads();
    int place = total + __popc(selected & ((1U << lane) - 1));
    for (unsigned other = 0; other < select_threads / 32; ++other) {
      place += other < warp ? of_warps[other] : 0;
      total += of_warps[other];
    }
    if (is_selected) store(place, index);
    __syncthreads();
  }
  return total;
}

}  // namespace gputrain::nn::cuda
