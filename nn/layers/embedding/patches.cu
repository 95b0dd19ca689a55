// The CUDA kernel that adds positions to a sequence of patches, and puts a class token before it.
#include "nn/cuda/primitives/common.cuh"

namespace gputrain::nn::cuda {
namespace {

// `size` counts the packs in a sample of y, and `prefix` those of the token.
template <class T, int V>
__global__ void add_positions(Index packs, unsigned size, unsigned prefix, const Pack<T, V>* x,
                              const Pack<float, V>* token, const Pack<float, V>* positions, Pack<T, V>* y) {
  await_earlier_kernels();
  const Index index = thread_index();
  if (index >= packs) return;
  const Index sample = index / size;
  const unsigned in_sample = index - sample * size;
  const auto plus_position = [position = positions[in_sample]](const auto values) {
    return Pack<T, V>::of([&](int i) { return values[i] + position[i]; });
  };
  y[index] =
      in_sample < prefix ? plus_position(token[in_sample]) : plus_position(x[index - (sample + 1) * prefix]);
}

void launch_add_positions(const CustomOp& op, const Context& ctx) {
  const Tensor& y = op["y"];
  dispatch_pack(y.type, y.shape.c, [&]<class T, int V>() {
    launch(add_positions<T, V>, one_thread_each(y.size() / V), ctx, y.size() / V, y.shape.sample_size() / V,
           op["token"] ? y.shape.c / V : 0, op["x"], op["token"], op["positions"], y);
  });
}

const Registration patches_kernels([] { register_kernel("add_positions", launch_add_positions); });

}  // namespace
}  // namespace gputrain::nn::cuda
