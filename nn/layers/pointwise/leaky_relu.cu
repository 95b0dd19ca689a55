// The CUDA kernels of leaky_relu.
#include "nn/cuda/primitives/elementwise.cuh"

namespace gputrain::nn::cuda {
namespace {

void launch_leaky_relu(const CustomOp& op, const Context& ctx) {
  const auto slope = op.attribute<float>("slope");
  const auto formula = [slope] __device__(Index, float x) { return x > 0 ? x : slope * x; };
  launch_elementwise(ctx, formula, op["y"], op["x"]);
}

void launch_leaky_relu_grad(const CustomOp& op, const Context& ctx) {
  const auto slope = op.attribute<float>("slope");
  const auto formula = [slope] __device__(Index, float sign, float dy) { return sign > 0 ? dy : slope * dy; };
  launch_elementwise(ctx, formula, op["dx"], op["signs"], op["dy"]);
}

const Registration leaky_relu_kernels([] {
  register_kernel("leaky_relu", launch_leaky_relu);
  register_kernel("leaky_relu_grad", launch_leaky_relu_grad);
});

}  // namespace
}  // namespace gputrain::nn::cuda
