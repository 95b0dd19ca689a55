// The CUDA kernel that transposes each sample.
#include "nn/cuda/primitives/common.cuh"

namespace gputrain::nn::cuda {
namespace {

template <class T>
__global__ void transpose(Index count, unsigned sample_size, unsigned rows, const T* x, T* y) {
  await_earlier_kernels();
  const Index index = thread_index();
  if (index >= count) return;
  const unsigned in_sample = index % sample_size;
  y[index] = x[index - in_sample + in_sample % rows * (sample_size / rows) + in_sample / rows];
}

// A host's batches are transposed too, so the type may also be u8 or i32. The latter moves as f32.
void launch_transpose(const Transpose& op, const Context& ctx) {
  const auto move = [&]<class T>() {
    launch(transpose<T>, one_thread_each(op.y.size()), ctx, op.y.size(), op.y.shape.sample_size(), op.rows,
           op.x, op.y);
  };
  if (op.y.type == DType::u8) return move.operator()<std::uint8_t>();
  dispatch_type(op.y.type, move);
}

const Registration flatten_kernels([] { register_kernel(launch_transpose); });

}  // namespace
}  // namespace gputrain::nn::cuda
