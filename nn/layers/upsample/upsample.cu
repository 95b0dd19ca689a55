// The CUDA kernels of upsample, which is the transpose of summing over windows that do not overlap.
#include "nn/cuda/primitives/windows.cuh"

namespace gputrain::nn::cuda {
namespace {

void launch_upsample(const CustomOp& op, const Context& ctx) {
  const auto factor = op.attribute<int>("factor");
  spread_windows(ctx, op["x"], op["y"], Window::square(factor, factor), 1);
}

void launch_upsample_grad(const CustomOp& op, const Context& ctx) {
  const auto factor = op.attribute<int>("factor");
  sum_windows(ctx, op["dy"], op["dx"], Window::square(factor, factor), 1);
}

const Registration upsample_kernels([] {
  register_kernel("upsample", launch_upsample);
  register_kernel("upsample_grad", launch_upsample_grad);
});

}  // namespace
}  // namespace gputrain::nn::cuda
