// The CUDA kernel of concat and of its gradient, which both copy a range of channels.
#include "nn/cuda/common.cuh"

namespace gputrain::nn::cuda {
namespace {

// All counts are in packs. The pointers point at the first channel to copy.
template <class Values>
__global__ void copy_channels(Index count, unsigned width, const Values* from, unsigned from_width,
                              Values* to, unsigned to_width) {
  await_earlier_kernels();
  const Index index = thread_index();
  if (index < count)
    to[index / width * to_width + index % width] = from[index / width * from_width + index % width];
}

void launch_copy(const Context& ctx, const Tensor& from, int from_channel, const Tensor& to, int to_channel,
                 int channels) {
  // The OR of these numbers is a multiple of the pack width only if each of them is.
  const int all_bits = from.shape.c | from_channel | to.shape.c | to_channel | channels;
  dispatch_pack(to.type, all_bits, [&]<class T, int V>() {
    const std::int64_t count = to.shape.pixels() * channels / V;
    launch(copy_channels<Pack<T, V>>, one_thread_each(count), ctx.stream, count, channels / V,
           ctx.data<Pack<T, V>>(from) + from_channel / V, from.shape.c / V,
           ctx.data<Pack<T, V>>(to) + to_channel / V, to.shape.c / V);
  });
}

void launch_concat(const CustomOp& op, const Context& ctx) {
  const int a_channels = op["a"].shape.c;
  launch_copy(ctx, op["a"], 0, op["y"], 0, a_channels);
  launch_copy(ctx, op["b"], 0, op["y"], a_channels, op["b"].shape.c);
}

void launch_slice_channels(const CustomOp& op, const Context& ctx) {
  launch_copy(ctx, op["x"], op.attribute<int>("first"), op["y"], 0, op["y"].shape.c);
}

const Registration concat_kernels([] {
  register_kernel("concat", launch_concat);
  register_kernel("slice_channels", launch_slice_channels);
});

}  // namespace
}  // namespace gputrain::nn::cuda
