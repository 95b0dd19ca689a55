// The CUDA kernel that adds two tensors, for where fusion has not joined the sum to another op.
#include "nn/cuda/primitives/elementwise.cuh"

namespace gputrain::nn::cuda {
namespace {

void launch_add(const Add& op, const Context& ctx) {
  launch_elementwise(
      ctx, [] __device__(Index, float a, float b) { return a + b; }, op.y, op.a, op.b);
}

const Registration residual_kernels([] { register_kernel(launch_add); });

}  // namespace
}  // namespace gputrain::nn::cuda
