// The CUDA kernels of the activations, for where fusion has not joined them to another op.
#include "nn/cuda/primitives/elementwise.cuh"

namespace gputrain::nn::cuda {
namespace {

struct ActivationFormula {
  ActivationKind kind;
  __device__ float operator()(Index, float x) const { return activate(kind, x); }
};

struct ActivationGradFormula {
  ActivationKind kind;
  __device__ float operator()(Index, float saved, float dy) const { return dy * derivative(kind, saved); }
};

void launch_activation(const Activation& op, const Context& ctx) {
  launch_elementwise(ctx, ActivationFormula{op.kind}, op.y, op.x);
}

void launch_activation_grad(const ActivationGrad& op, const Context& ctx) {
  launch_elementwise(ctx, ActivationGradFormula{op.kind}, op.dx, op.saved, op.dy);
}

const Registration activation_kernels([] { register_kernels(launch_activation, launch_activation_grad); });

}  // namespace
}  // namespace gputrain::nn::cuda
