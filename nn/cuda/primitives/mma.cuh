// Products of small matrices on the tensor cores, and copies to shared memory that do not hold a thread up.
// They need compute capability 8.0, and do nothing in code for earlier cards.
//
// A warp holds a matrix in blocks of 8x8. Of each block, a lane has the row lane / 4, and the columns
// 2 * (lane % 4) and the next. With 16-bit values, those two are one register.
#pragma once

#include "nn/cuda/primitives/common.cuh"

namespace gputrain::nn::cuda {

template <class T>
__device__ unsigned pair_of(float first, float second) {
  if constexpr (std::is_same_v<T, __half>) {
    const __half2 pair = __floats2half2_rn(first, second);
    return *reinterpret_cast<const unsigned*>(&pair);
  } else {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(first, second);
    return *reinterpret_cast<const unsigned*>(&pair);
  }
}

// Adds a * transposed(b) to `sums`, which has 16 rows and 8 columns. The blocks of a are top left, bottom
// left, top right and bottom right, and those of b left and right.
template <class T>
__device__ void multiply_add(float (&sums)[4], const unsigned (&a)[4], unsigned b_left, unsigned b_right) {
#if __CUDA_ARCH__ >= 800
#define GPUTRAIN_MMA(type)                                                   \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_left), "r"(b_right))
  if constexpr (std::is_same_v<T, __half>) {
    GPUTRAIN_MMA("f16");
  } else {
    GPUTRAIN_MMA("bf16");
  }
#undef GPUTRAIN_MMA
#endif
}

__device__ inline unsigned transposed_block(unsigned block) {
#if __CUDA_ARCH__ >= 800
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(block));
#endif
  return block;
}

// Loads the blocks of a 16x16 matrix in shared memory, in the order of multiply_add's a, and may transpose
// each. The first 16 lanes give the starts of the rows, and the others their middles.
template <bool Transposes>
__device__ void load_16x16(unsigned (&blocks)[4], const void* half_row) {
#if __CUDA_ARCH__ >= 800
#define GPUTRAIN_LOAD(option)                                                               \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" option ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(blocks[0]), "=r"(blocks[1]), "=r"(blocks[2]), "=r"(blocks[3])         \
               : "r"(static_cast<unsigned>(__cvta_generic_to_shared(half_row))))
  if constexpr (Transposes) {
    GPUTRAIN_LOAD(".trans");
  } else {
    GPUTRAIN_LOAD("");
  }
#undef GPUTRAIN_LOAD
#endif
}

// Starts to copy 16 bytes, or to write zeros unless `exists`.
__device__ inline void start_copy(void* shared, const void* global, bool exists) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(
                   static_cast<unsigned>(__cvta_generic_to_shared(shared))),
               "l"(global), "r"(exists ? 16 : 0)
               : "memory");
#endif
}

__device__ inline void end_group_of_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for this thread's copies, apart from those of its last `Pending` groups.
template <int Pending>
__device__ void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

}  // namespace gputrain::nn::cuda
