// The CUDA kernel of affine.
#include "nn/cuda/primitives/elementwise.cuh"

namespace gputrain::nn::cuda {
namespace {

void launch_affine(const CustomOp& op, const Context& ctx) {
  const auto scale = op.attribute<float>("scale"), shift = op.attribute<float>("shift");
  const auto formula = [scale, shift] __device__(Index, float x) { return scale * x + shift; };
  launch_elementwise(ctx, formula, op["y"], op["x"]);
}

const Registration affine_kernels([] { register_kernel("affine", launch_affine); });

}  // namespace
}  // namespace gputrain::nn::cuda
