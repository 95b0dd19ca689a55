// The CUDA kernel that adds two tensors, for where fusion has not joined the sum to another op.
#include "nn/cuda/primitives/elementwise.cuh"

namespace gputrain::nn::cuda {
namespace {

void launch_add(const Add& op, const Context& ctx) {
  const auto formula = [] __device__(Index, float a, float b) { return a + b; };
  launch_elementwise(ctx, formula, op.y, op.a, op.b);
}

const Registration residual_kernels([] { register_kernel(launch_add); });

}  // namespace
}  // namespace gputrain::nn::cuda
