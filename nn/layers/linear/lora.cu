// The CUDA kernel that lays out the weights of adapters.
#include "nn/cuda/primitives/common.cuh"

namespace gputrain::nn::cuda {
namespace {

template <class T>
__global__ void place_block(Shape from, Shape to, int first_row, int first_column, float scale, const T* x,
                            T* y) {
  await_earlier_kernels();
  const auto index = static_cast<std::int64_t>(thread_index());
  if (index >= to.size()) return;
  const std::int64_t row = index / to.c - first_row, column = index % to.c - first_column;
  const bool is_inside = row >= 0 && row < from.n && column >= 0 && column < from.c;
  y[index] = static_cast<T>(is_inside ? scale * static_cast<float>(x[row * from.c + column]) : 0.0F);
}

void launch_place_block(const CustomOp& op, const Context& ctx) {
  const Tensor &x = op["x"], &y = op["y"];
  dispatch_type(y.type, [&]<class T>() {
    launch(place_block<T>, one_thread_each(y.size()), ctx, x.shape, y.shape, op.attribute<int>("row"),
           op.attribute<int>("column"), op.attribute<float>("scale"), x, y);
  });
}

const Registration lora_kernels([] { register_kernel("place_block", launch_place_block); });

}  // namespace
}  // namespace gputrain::nn::cuda
