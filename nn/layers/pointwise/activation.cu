// The CUDA kernels of the activations, for where fusion has not joined them to another op.
#include "nn/cuda/primitives/elementwise.cuh"

namespace gputrain::nn::cuda {
namespace {

void launch_activation(const Activation& op, const Context& ctx) {
  const auto formula = [kind = op.kind] __device__(Index, float x) { return activate(kind, x); };
  launch_elementwise(ctx, formula, op.y, op.x);
}

void launch_activation_grad(const ActivationGrad& op, const Context& ctx) {
  const auto formula = [kind = op.kind] __device__(Index, float saved, float dy) {
    return dy * derivative(kind, saved);
  };
  launch_elementwise(ctx, formula, op.dx, op.saved, op.dy);
}

const Registration activation_kernels([] { register_kernels(launch_activation, launch_activation_grad); });

}  // namespace
}  // namespace gputrain::nn::cuda
