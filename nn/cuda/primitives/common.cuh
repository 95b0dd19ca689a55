// What all kernels share: wide loads and stores, dispatch on the element type, and launching.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>
#include <vector>

#include "nn/cuda/handles.hpp"
#include "nn/cuda/kernel.hpp"
#include "nn/graph/fused_ops.hpp"

// CUDA 12.4 refuses this hint in code for cards before compute capability 7.0.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#undef __grid_constant__
#define __grid_constant__
#endif

namespace gputrain::nn::cuda {

// The index of a value, a pack or a pixel within a whole tensor.
using Index = std::uint64_t;

constexpr unsigned block_threads = 256;
constexpr unsigned full_warp_mask = 0xffffffff;

// V neighbouring values that one instruction loads or stores. Kernels compute in f32 whatever T is.
template <class T, int V>
struct alignas(sizeof(T) * V < 16 ? sizeof(T) * V : 16) Pack {
  T values[V];

  __device__ float operator[](int i) const { return static_cast<float>(values[i]); }

  // Returns the pack whose value i is formula(i).
  template <class Formula>
  __device__ static Pack of(Formula formula) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < V; ++i) pack.values[i] = static_cast<T>(formula(i));
    return pack;
  }
};

// A pack as it lies in registers after a load that may be skipped. The compiler would split a Pack of 16-bit
// values into halves right after such a load, which makes the thread wait for the load there.
template <class T, int V>
struct alignas(Pack<T, V>) PackedPairs {
  unsigned pairs[V / 2];

  __device__ float operator[](int i) const {
    const unsigned pair = pairs[i / 2];
    if constexpr (std::is_same_v<T, __half>)
      return __half2float(__ushort_as_half(i % 2 == 0 ? pair : pair >> 16));
    return __uint_as_float(i % 2 == 0 ? pair << 16 : pair & 0xffff0000);
  }
};

template <class T, int V>
using LoadedPack = std::conditional_t<sizeof(T) == 2 && V % 2 == 0, PackedPairs<T, V>, Pack<T, V>>;

template <class T, int V>
__device__ LoadedPack<T, V> load_pack(const Pack<T, V>* pack) {
  return *reinterpret_cast<const LoadedPack<T, V>*>(pack);
}

// Loads a pack from a tensor that may be absent, in which case every value is `otherwise`.
template <int V>
__device__ Pack<float, V> load_or(const Pack<float, V>* packs, Index index, float otherwise) {
  return packs != nullptr ? packs[index] : Pack<float, V>::of([=](int) { return otherwise; });
}

// Calls visit<T>() with the C++ type of a floating-point `type`.
template <class Visit>
void dispatch_type(DType type, Visit visit) {
  if (type == DType::bf16) return visit.template operator()<__nv_bfloat16>();
  if (type == DType::f16) return visit.template operator()<__half>();
  visit.template operator()<float>();
}

// Calls visit<T, V>() with that type, and the widest pack that divides `count`.
template <class Visit>
void dispatch_pack(DType type, std::int64_t count, Visit visit) {
  dispatch_type(type, [&]<class T>() {
    if (pack_width(count) == 8) return visit.template operator()<T, 8>();
    visit.template operator()<T, 1>();
  });
}

// Combines the values of `lanes` neighbouring threads, a power of two within a warp, and returns the result
// to each of them. All threads of the warp must call this.
template <class Combine>
__device__ float reduce_lanes(float value, unsigned lanes, Combine combine) {
  for (unsigned distance = lanes / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(full_warp_mask, value, distance));
  return value;
}
__device__ inline float sum_lanes(float value, unsigned lanes) {
  return reduce_lanes(value, lanes, [](float a, float b) { return a + b; });
}
__device__ inline float max_lanes(float value, unsigned lanes) {
  return reduce_lanes(value, lanes, [](float a, float b) { return fmaxf(a, b); });
}

// Returns the pack of a formula, and raises `largest` to the magnitude of each value as it is stored.
template <class T, int V, class Formula>
__device__ Pack<T, V> measured_pack(float& largest, Formula formula) {
  const Pack<T, V> pack = Pack<T, V>::of(formula);
#pragma unroll
  for (int i = 0; i < V; ++i) largest = fmaxf(largest, fabsf(pack[i]));
  return pack;
}

// Raises `*largest` to `magnitude`. Floats that are not negative are ordered as their bits are, and a maximum
// does not depend on the order of its terms, so the result repeats.
__device__ inline void raise_largest(float* largest, float magnitude) {
  if (magnitude > __ldcg(largest))
    atomicMax(reinterpret_cast<unsigned*>(largest), __float_as_uint(magnitude));
}

struct Grid {
  dim3 blocks, threads;
  // False for a grid that exactly fills the GPU, which is spread unevenly if the kernel before still runs.
  bool may_start_early = true;
  std::size_t shared_bytes = 0;  // Of dynamic shared memory.
  unsigned cluster = 1;          // The blocks in a cluster, from compute capability 9.0.
};

inline Grid one_thread_each(std::int64_t items) {
  return {static_cast<unsigned>(ceil_div<std::int64_t>(items, block_threads)), block_threads};
}

__device__ inline Index thread_index() { return Index{blockIdx.x} * blockDim.x + threadIdx.x; }

__device__ inline StepTimes::Nanoseconds now() {
  StepTimes::Nanoseconds time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

// From compute capability 9.0 a kernel is launched while the one before it still runs, which hides most of
// the gap between the two. Every kernel must therefore make this call before it touches anything but frozen
// weights, and use no __restrict__, which would let the compiler move loads above it.
__device__ inline void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

// Lets the next kernel launch once all of this one's blocks have started, not only when they have ended.
__device__ inline void allow_next_kernel() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

// Starts to bring bytes into the L2 cache, which is safe before await_earlier_kernels(). `lanes` threads
// share the work.
__device__ inline void prefetch(const void* start, int bytes, int lane, int lanes) {
  for (int byte = 64 * lane; byte < bytes; byte += 64 * lanes)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<const char*>(start) + byte));
}

// Returns how many threads of a kernel the GPU runs at once.
template <class Kernel>
unsigned resident_threads(Kernel kernel, unsigned block) {
  int blocks = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, block, 0), "to load a kernel");
  return blocks * block * device_attribute(cudaDevAttrMultiProcessorCount);
}

// Launches a kernel that begins with await_earlier_kernels(). A void* argument takes its parameter's type.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), const Grid& grid, cudaStream_t stream, Arguments... arguments) {
  cudaFuncAttributes compiled{};
  check(cudaFuncGetAttributes(&compiled, kernel), "to load a kernel");
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "to report its version");
  // CUDA graphs support this programmatic dependent launch only from driver version 12.3 on.
  const bool starts_early = compiled.ptxVersion >= 90 && driver >= 12030 && grid.may_start_early;
  std::vector<cudaLaunchAttribute> attributes;
  if (starts_early)
    attributes.push_back({.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                          .val = {.programmaticStreamSerializationAllowed = 1}});
  if (grid.cluster > 1)
    attributes.push_back(
        {.id = cudaLaunchAttributeClusterDimension, .val = {.clusterDim = {grid.cluster, 1, 1}}});
  // The limit never falls, since a graph's earlier launches of the kernel may need more.
  if (grid.shared_bytes > static_cast<std::size_t>(compiled.maxDynamicSharedSizeBytes))
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(grid.shared_bytes)),
          "to give a kernel its shared memory");
  const cudaLaunchConfig_t config{grid.blocks, grid.threads,      grid.shared_bytes,
                                  stream,      attributes.data(), static_cast<unsigned>(attributes.size())};
  check(cudaLaunchKernelEx(&config, kernel, static_cast<Parameters>(arguments)...), "to launch a kernel");
}

template <class Parameter, class Argument>
auto resolve_argument(const Argument& argument, const Context& ctx) {
  if constexpr (std::is_same_v<Argument, Tensor>) {
    return ctx.data<std::remove_pointer_t<Parameter>>(argument);
  } else {
    return argument;
  }
}

// Launches on the context's stream. A Tensor argument becomes its address, which is null if it is absent.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), const Grid& grid, const Context& ctx, Arguments... arguments) {
  launch(kernel, grid, ctx.stream, resolve_argument<Parameters>(arguments, ctx)...);
}

template <class Body>
__global__ void for_each_item(Index items, Body body) {
  await_earlier_kernels();
  if (thread_index() < items) body(static_cast<std::int64_t>(thread_index()));
}

// Launches an op whose stages both back ends compile, with a thread for each item of a stage.
template <template <class> class Stage, class Body>
void launch_stages(const Body& op, const Context& ctx) {
  dispatch_type(op.loss.output.type, [&]<class T>() {
    Stage<T>::run_all(op, ctx, [&](std::int64_t items, const Stage<T>& stage) {
      launch(for_each_item<Stage<T>>, one_thread_each(items), ctx.stream, static_cast<Index>(items), stage);
    });
  });
}

}  // namespace gputrain::nn::cuda
