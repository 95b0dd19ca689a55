// Lets a test skip, visibly, where there is no GPU.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>

#include "nn/cuda/cuda_backend.hpp"
#include "nn/step/trainer.hpp"

#ifdef GPUTRAIN_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

namespace gputrain::nn {

#ifdef GPUTRAIN_HAS_CUDA
inline bool has_gpu(std::size_t min_gib = 0) {
  cudaDeviceProp properties{};
  return cudaGetDeviceProperties(&properties, 0) == cudaSuccess && properties.totalGlobalMem >= min_gib << 30;
}

inline BackendFactory on_gpu(const CudaOptions& options = {}) {
  return [options](const Graph& graph) { return make_cuda_backend(graph, options); };
}
#else
inline bool has_gpu(std::size_t /*min_gib*/ = 0) { return false; }
inline BackendFactory on_gpu(const CudaOptions& /*options*/ = {}) { return nullptr; }
#endif

template <class Base = testing::Test, int MinGib = 0>
class NeedsGpu : public Base {
  void SetUp() override {
    if (has_gpu(MinGib)) return;
    if (has_gpu()) GTEST_SKIP() << "needs a GPU with " << MinGib << " GiB";
    if (std::getenv("GPUTRAIN_REQUIRE_GPU") != nullptr)
      FAIL() << "there is no GPU, or this build is CPU-only";
    GTEST_SKIP() << "needs a GPU";
  }
};

}  // namespace gputrain::nn
