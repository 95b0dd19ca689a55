// The CUDA kernels of leaky_relu.
#include "nn/cuda/primitives/elementwise.cuh"

namespace gputrain::nn::cuda {
namespace {

struct LeakyReluFormula {
  float slope;
  __device__ float operator()(Index, float x) const { return x > 0 ? x : slope * x; }
};

struct LeakyReluGradFormula {
  float slope;
  __device__ float operator()(Index, float sign, float dy) const { return sign > 0 ? dy : slope * dy; }
};

void launch_leaky_relu(const CustomOp& op, const Context& ctx) {
  launch_elementwise(ctx, LeakyReluFormula{op.attribute<float>("slope")}, op["y"], op["x"]);
}

void launch_leaky_relu_grad(const CustomOp& op, const Context& ctx) {
  launch_elementwise(ctx, LeakyReluGradFormula{op.attribute<float>("slope")}, op["dx"], op["signs"],
                     op["dy"]);
}

const Registration leaky_relu_kernels([] {
  register_kernel("leaky_relu", launch_leaky_relu);
  register_kernel("leaky_relu_grad", launch_leaky_relu_grad);
});

}  // namespace
}  // namespace gputrain::nn::cuda
