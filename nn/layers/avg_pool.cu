// The CUDA kernels of avg_pool and global_avg_pool.
#include "nn/cuda/windows.cuh"

namespace gputrain::nn::cuda {
namespace {

void launch_avg_pool(const AvgPool& op, const Context& ctx) {
  sum_windows(ctx, op.x, op.y, op.window, 1 / static_cast<float>(op.window.area()));
}

void launch_avg_pool_grad(const AvgPoolGrad& op, const Context& ctx) {
  spread_windows(ctx, op.dy, op.dx, op.window, 1 / static_cast<float>(op.window.area()));
}

const Registration avg_pool_kernels([] {
  register_kernel(launch_avg_pool);
  register_kernel(launch_avg_pool_grad);
});

}  // namespace
}  // namespace gputrain::nn::cuda
