// The CUDA kernels of upsample, in both modes.
#include "nn/cuda/primitives/windows.cuh"
#include "nn/layers/upsample/bilinear.hpp"

namespace gputrain::nn::cuda {
namespace {

template <class T, int V>
__global__ void bilinear(Bilinear formula, const Pack<T, V>* x, Pack<T, V>* y) {
  await_earlier_kernels();
  const unsigned packs = formula.to.c / V;
  const auto pixel = static_cast<std::int64_t>(thread_index() / packs);
  const unsigned pack = thread_index() % packs;
  if (pixel >= formula.to.pixels()) return;
  float sums[V] = {};
  formula.for_each_tap(pixel, [&](std::int64_t tap, float weight) {
    const Pack<T, V> values = x[tap * packs + pack];
#pragma unroll
    for (int i = 0; i < V; ++i) sums[i] += weight * values[i];
  });
  y[thread_index()] = Pack<T, V>::of([&](int i) { return sums[i]; });
}

void launch_bilinear(const CustomOp& op, const Context& ctx) {
  const Tensor& y = op["y"];
  dispatch_pack(y.type, y.shape.c, [&]<class T, int V>() {
    launch(bilinear<T, V>, one_thread_each(y.size() / V), ctx, Bilinear::of(op), op["x"], y);
  });
}

// Repeating each pixel is the transpose of summing over windows that do not overlap.
void launch_upsample(const CustomOp& op, const Context& ctx) {
  const auto factor = op.attribute<int>("factor");
  sum_windows<WindowSum::spread>(ctx, op["x"], op["y"], Window::square(factor, factor), 1);
}

void launch_upsample_grad(const CustomOp& op, const Context& ctx) {
  const auto factor = op.attribute<int>("factor");
  sum_windows<WindowSum::gather>(ctx, op["dy"], op["dx"], Window::square(factor, factor), 1);
}

const Registration upsample_kernels([] {
  register_kernel("upsample", launch_upsample);
  register_kernel("upsample_grad", launch_upsample_grad);
  register_kernel("bilinear", launch_bilinear);
});

}  // namespace
}  // namespace gputrain::nn::cuda
