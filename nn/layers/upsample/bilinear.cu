// The CUDA kernel of bilinear upsampling and of its gradient.
#include "nn/cuda/primitives/common.cuh"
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
    launch(bilinear<T, V>, one_thread_each(y.size() / V), ctx.stream, Bilinear::of(op),
           ctx.data<Pack<T, V>>(op["x"]), ctx.data<Pack<T, V>>(y));
  });
}

const Registration bilinear_kernels([] { register_kernel("bilinear", launch_bilinear); });

}  // namespace
}  // namespace gputrain::nn::cuda
