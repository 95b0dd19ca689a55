// What a CUDA kernel's launcher is given, and the table that finds an op's launcher. This table is apart from
// the table of layers, since programs that only plan a run link no CUDA.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>

#include "nn/core/registry.hpp"
#include "nn/graph/backend.hpp"
#include "nn/passes/arena.hpp"

namespace gputrain::nn::cuda {

struct Context : Addresses {
  cudaStream_t stream = nullptr;
  Collective* collective = nullptr;
};

// A launcher runs once, while the stream is being captured into a graph. It therefore must not wait for the
// GPU or read device memory.
using Launcher = std::function<void(const Op&, const Context&)>;

inline Registry<Launcher>& kernel_table() {
  static Registry<Launcher> table("CUDA kernel");
  return table;
}

template <class Body>
void register_kernel(const std::string& name, void (*launcher)(const Body&, const Context&)) {
  kernel_table().add(name, [launcher](const Op& op, const Context& ctx) { launcher(op.get<Body>(), ctx); });
}

template <class Body>
void register_kernel(void (*launcher)(const Body&, const Context&)) {
  register_kernel(Body::name, launcher);
}

template <class... Bodies>
void register_kernels(void (*... launchers)(const Bodies&, const Context&)) {
  (register_kernel(launchers), ...);
}

// Returns whether this GPU runs code that was compiled with the instructions of primitives/mma.cuh.
bool has_mma_kernels();

// Converts `count` values of a 16-bit type to f32.
void widen(const void* values, DType type, float* result, std::int64_t count, cudaStream_t stream);

}  // namespace gputrain::nn::cuda
