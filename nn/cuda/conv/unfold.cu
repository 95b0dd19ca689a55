// The CUDA kernels of nn/passes/unfold.cpp. That pass leaves large tensors alone, so 32-bit indices are
// enough.
#include "nn/cuda/primitives/windows.cuh"

namespace gputrain::nn::cuda {
namespace {

// A block makes one row of y. A thread keeps one pack of channels, so it works out once where those come
// from. A row of a window is contiguous in x, whatever the number of channels.
template <class T>
__global__ void unfold(Shape input, Shape output, Window window, const T* x, Pack<T, 8>* y) {
  await_earlier_kernels();
  const int top = blockIdx.x % output.h * window.stride.h - window.padding.h;
  const int window_row_size = window.kernel.w * input.c;
  const int row_size = input.w * input.c;
  const T* sample = x + blockIdx.x / output.h * input.sample_size();
  int row_start[8], offset_in_row[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int channel = threadIdx.x * 8 + i;
    const int row = top + channel / window_row_size;
    const bool inside = channel / window_row_size < window.kernel.h && row >= 0 && row < input.h;
    row_start[i] = inside ? row * row_size : -1;
    offset_in_row[i] = channel % window_row_size - window.padding.w * input.c;
  }
#pragma unroll 2
  for (int column = threadIdx.y; column < output.w; column += blockDim.y) {
    Pack<T, 8> values;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int source = column * window.stride.w * input.c + offset_in_row[i];
      values.values[i] =
          row_start[i] >= 0 && source >= 0 && source < row_size ? sample[row_start[i] + source] : T{};
    }
    y[(blockIdx.x * output.w + column) * blockDim.x + threadIdx.x] = values;
  }
}

__global__ void fold(unsigned count, Shape unfolded, Shape output, Extent block, const float* x, float* y) {
  await_earlier_kernels();
  const unsigned index = thread_index();
  if (index >= count) return;
  const Pixel pixel = Pixel::at(index / output.c, output);
  const Pixel source{pixel.n, pixel.y / block.h, pixel.x / block.w};
  y[index] = x[source.index(unfolded) * unfolded.c +
               (pixel.y % block.h * block.w + pixel.x % block.w) * output.c + index % output.c];
}

void launch_unfold(const Unfold& op, const Context& ctx) {
  dispatch_type(op.y.type, [&]<class T>() {
    const unsigned packs = op.y.shape.c / 8;
    const Grid by_row{static_cast<unsigned>(op.y.shape.n * op.y.shape.h), {packs, ceil_div(32U, packs)}};
    launch(unfold<T>, by_row, ctx, op.x.shape, op.y.shape, op.window, op.x, op.y);
  });
}

void launch_fold(const Fold& op, const Context& ctx) {
  launch(fold, one_thread_each(op.y.size()), ctx, op.y.size(), op.x.shape, op.y.shape, op.block, op.x, op.y);
}

const Registration unfold_kernels([] { register_kernels(launch_unfold, launch_fold); });

}  // namespace
}  // namespace gputrain::nn::cuda
