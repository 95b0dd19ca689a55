// The instructions that only sm_90a has: copies by the tensor memory accelerator (TMA), the barriers that
// wait for them, and the products that a warpgroup of four warps starts without waiting (wgmma).
#pragma once

#include <cuda.h>

#include "nn/cuda/primitives/mma.cuh"

namespace gputrain::nn::cuda {

constexpr int warpgroup_threads = 128;

__device__ inline unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// A barrier in shared memory. A phase ends when all have arrived and all announced bytes have come.
class PhaseBarrier {
 public:
  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
  }
  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }
  __device__ void arrive_and_announce(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }
  // Phases count from 0, and phase -1 has ended from the start.
  __device__ void await_end_of(int phase) {
    asm volatile(
        "{.reg .pred ended; again: mbarrier.try_wait.parity.shared.b64 ended, [%0], %1; @!ended bra "
        "again;}" ::"r"(shared_address(this)),
        "r"(phase & 1)
        : "memory");
  }

 private:
  std::uint64_t state_;
};

// 64x64 values of 16 bits, as TMA writes them and wgmma reads them. The packs of 8 values in a row change
// places, which spreads a column over the banks.
struct alignas(1024) Panel {
  static constexpr int side = 64;
  std::uint16_t values[side][side];

  __device__ std::uint16_t* at(int row, int column) { return &values[row][column ^ (row % 8 * 8)]; }

  // Starts to copy from those coordinates of a tensor with four axes. Beyond its ends, the values are zero.
  __device__ void start_loading(const CUtensorMap& map, int4 at, PhaseBarrier& barrier) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, "
        "%5}], [%6];" ::"r"(shared_address(this)),
        "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(shared_address(&barrier))
        : "memory");
  }

  // Tells wgmma where a part starts, that eight rows take 1,024 bytes, and how the packs are moved.
  __device__ std::uint64_t descriptor(int row, int column) const {
    return (std::uint64_t{1} << 62 | std::uint64_t{1024 / 16} << 32) |
           (shared_address(this) / 16 + (row * side + column) / 8);
  }
};

#define GPUTRAIN_FOUR(n) "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])
#define GPUTRAIN_WGMMA_OF(type, operands, ...)                                                       \
  asm volatile(                                                                                      \
      "wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type                                    \
      " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, " \
      "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, " operands                       \
      : GPUTRAIN_FOUR(0), GPUTRAIN_FOUR(1), GPUTRAIN_FOUR(2), GPUTRAIN_FOUR(3), GPUTRAIN_FOUR(4),    \
        GPUTRAIN_FOUR(5), GPUTRAIN_FOUR(6), GPUTRAIN_FOUR(7)                                         \
      : __VA_ARGS__)
#define GPUTRAIN_WGMMA(...)                  \
  if constexpr (std::is_same_v<T, __half>) { \
    GPUTRAIN_WGMMA_OF("f16", __VA_ARGS__);   \
  } else {                                   \
    GPUTRAIN_WGMMA_OF("bf16", __VA_ARGS__);  \
  }

// Starts to add a * transposed(b) to the 64x64 `sums`, or to set them to it. a and b have 16 columns. Each
// warp has 16 rows of the sums, laid out as in mma.cuh.
template <class T, bool Adds>
__device__ void start_product(float (*sums)[4], std::uint64_t a, std::uint64_t b) {
  GPUTRAIN_WGMMA("%32, %33, %34, 1, 1, 0, 0;", "l"(a), "l"(b), "n"(int{Adds}))
}
// Starts to add a * b, where each warp has its rows of a in registers, and b has 16 rows.
template <class T>
__device__ void start_adding_product(float (*sums)[4], const unsigned (&a)[4], std::uint64_t b) {
  GPUTRAIN_WGMMA("{%32, %33, %34, %35}, %36, 1, 1, 1, 1;", "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
}
#undef GPUTRAIN_WGMMA
#undef GPUTRAIN_WGMMA_OF
#undef GPUTRAIN_FOUR

// Keeps the compiler from moving work on these registers across the start of a product, or the wait for it.
template <int N>
__device__ void pin(float (&sums)[N][4]) {
#pragma unroll
  for (int i = 0; i < 4 * N; ++i) asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
}
template <int N>
__device__ void pin(unsigned (&blocks)[N][4]) {
#pragma unroll
  for (int i = 0; i < 4 * N; ++i) asm volatile("" : "+r"(blocks[i / 4][i % 4])::"memory");
}

template <class Start>
__device__ void start_group_of_products(Start start) {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  start();
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for the warpgroup's products, apart from those of its last `Pending` groups.
template <int Pending>
__device__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

}  // namespace gputrain::nn::cuda
