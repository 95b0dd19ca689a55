// Finds out which instructions the code that runs on this GPU was compiled with.
#include "nn/cuda/primitives/common.cuh"

namespace gputrain::nn::cuda {
namespace {

__global__ void do_nothing() {}

}  // namespace

bool has_mma_kernels() {
  cudaFuncAttributes compiled{};
  check(cudaFuncGetAttributes(&compiled, do_nothing), "to load a kernel");
  return compiled.ptxVersion >= 80;
}

}  // namespace gputrain::nn::cuda
