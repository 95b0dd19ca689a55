// What all kernels share: wide loads and stores, dispatch on the element type, and launching.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "nn/cuda/handles.hpp"
#include "nn/cuda/kernels/kernels.hpp"

namespace gputrain::nn::cuda {

constexpr unsigned block_threads = 256;
constexpr unsigned whole_warp = 0xffffffff;

// V neighbouring values that move as one. Kernels compute in f32 whatever T is.
template <class T, int V>
struct alignas(sizeof(T) * V < 16 ? sizeof(T) * V : 16) Pack {
  T values[V];

  __device__ float operator[](int i) const { return static_cast<float>(values[i]); }

  template <class Formula>
  __device__ static Pack of(Formula formula) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < V; ++i) pack.values[i] = static_cast<T>(formula(i));
    return pack;
  }
};

// For a tensor that may be absent.
template <int V>
__device__ Pack<float, V> load_or(const Pack<float, V>* packs, unsigned index, float otherwise) {
  return packs != nullptr ? packs[index] : Pack<float, V>::of([=](int) { return otherwise; });
}

template <class Visit>
void for_type(DType type, Visit visit) {
  if (type == DType::bf16) return visit.template operator()<__nv_bfloat16>();
  if (type == DType::f16) return visit.template operator()<__half>();
  visit.template operator()<float>();
}

// With the widest pack that divides `count`.
template <class Visit>
void for_pack(DType type, std::int64_t count, Visit visit) {
  for_type(type, [&]<class T>() {
    if (pack_width(count) == 8) return visit.template operator()<T, 8>();
    visit.template operator()<T, 1>();
  });
}

struct Grid {
  dim3 blocks, threads;
  // A grid that just fills the GPU is spread unevenly if it starts while another still runs.
  bool may_start_early = true;
};

inline Grid one_thread_each(std::int64_t items) {
  return {static_cast<unsigned>(ceil_div<std::int64_t>(items, block_threads)), block_threads};
}

__device__ inline unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ inline StepTimes::Nanoseconds now() {
  StepTimes::Nanoseconds time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

// From compute capability 9.0 a kernel is launched while the one before it still runs, which hides most of
// the gap between the two. Every kernel must therefore begin with this call, and use no __restrict__, which
// would let the compiler move loads above it.
__device__ inline void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

// Lets the next kernel launch once all of this one's blocks have started, not only when they have ended.
__device__ inline void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

template <class... Parameters, class... Arguments>
void start(void (*kernel)(Parameters...), const Grid& grid, cudaStream_t stream, Arguments... arguments) {
  cudaFuncAttributes compiled{};
  check(cudaFuncGetAttributes(&compiled, kernel), "to load a kernel");
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{grid.blocks, grid.threads,
                                  0,           stream,
                                  &overlap,    compiled.ptxVersion >= 90 && grid.may_start_early ? 1U : 0U};
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "to launch a kernel");
}

struct Pixel {
  int n, y, x;

  __device__ static Pixel at(unsigned index, const Shape& shape) {
    const unsigned row = index / shape.w;
    const unsigned sample = row / shape.h;
    return {static_cast<int>(sample), static_cast<int>(row - sample * shape.h),
            static_cast<int>(index - row * shape.w)};
  }

  __device__ bool is_inside(const Shape& shape) const {
    return y >= 0 && y < shape.h && x >= 0 && x < shape.w;
  }
  __device__ unsigned index(const Shape& shape) const { return (n * shape.h + y) * shape.w + x; }
};

// Both visit(pixel index, place in the window) the pixels that a window links to `pixel`.

// The input pixels under the window of an output pixel. A `Side` above 0 is a bound on the kernel that lets
// the loops unroll, and their loads overlap.
template <int Side = 0, class Visit>
__device__ void for_each_covered(const Pixel& pixel, const Window& window, const Shape& input, Visit visit) {
#pragma unroll
  for (int i = 0; i < (Side > 0 ? Side : window.kernel.h); ++i) {
#pragma unroll
    for (int j = 0; j < (Side > 0 ? Side : window.kernel.w); ++j) {
      const Pixel covered{pixel.n, pixel.y * window.stride.h - window.padding.h + i,
                          pixel.x * window.stride.w - window.padding.w + j};
      if (i < window.kernel.h && j < window.kernel.w && covered.is_inside(input))
        visit(covered.index(input), i * window.kernel.w + j);
    }
  }
}

// The output pixels whose windows hold an input pixel.
template <class Visit>
__device__ void for_each_covering(const Pixel& pixel, const Window& window, const Shape& output,
                                  Visit visit) {
  const unsigned y = pixel.y + window.padding.h;
  const unsigned x = pixel.x + window.padding.w;
  const int last_y = y / window.stride.h;
  const int last_x = x / window.stride.w;
  for (int up = 0; up < ceil_div(window.kernel.h, window.stride.h); ++up) {
    for (int left = 0; left < ceil_div(window.kernel.w, window.stride.w); ++left) {
      const Pixel covering{pixel.n, last_y - up, last_x - left};
      const int i = y - covering.y * window.stride.h;
      const int j = x - covering.x * window.stride.w;
      if (i < window.kernel.h && j < window.kernel.w && covering.is_inside(output))
        visit(covering.index(output), i * window.kernel.w + j);
    }
  }
}

}  // namespace gputrain::nn::cuda
