// Ops that only move values.
#include "nn/cuda/kernels/common.cuh"

namespace gputrain::nn::cuda {
namespace {

// All in packs. The pointers are already at the first channel to copy.
template <class Values>
__global__ void copy_channels(unsigned count, unsigned width, const Values* from, unsigned from_width,
                              Values* to, unsigned to_width) {
  await_earlier_kernels();
  const unsigned index = thread_index();
  if (index < count)
    to[index / width * to_width + index % width] = from[index / width * from_width + index % width];
}

void start_copy(const Context& at, const Tensor& from, int from_channel, const Tensor& to, int to_channel,
                int channels) {
  for_pack(to.type, from.shape.c | from_channel | to.shape.c | to_channel | channels, [&]<class T, int V>() {
    const std::int64_t count = to.shape.pixels() * channels / V;
    start(copy_channels<Pack<T, V>>, one_thread_each(count), at.stream, count, channels / V,
          at.of<Pack<T, V>>(from) + from_channel / V, from.shape.c / V,
          at.of<Pack<T, V>>(to) + to_channel / V, to.shape.c / V);
  });
}

template <class T>
__global__ void transpose(unsigned count, unsigned size, unsigned rows, const T* x, T* y) {
  await_earlier_kernels();
  const unsigned index = thread_index();
  if (index < count) y[index] = x[index / size * size + index % rows * (size / rows) + index % size / rows];
}

// A block makes one row of y. A thread keeps one pack of channels, so it works out once where those come
// from. A row of a window is one run of x, whatever the number of channels.
template <class T>
__global__ void unfold(Shape input, Shape output, Window window, const T* x, Pack<T, 8>* y) {
  await_earlier_kernels();
  const int top = blockIdx.x % output.h * window.stride.h - window.padding.h;
  const int run = window.kernel.w * input.c;
  const int row_size = input.w * input.c;
  const T* sample = x + blockIdx.x / output.h * input.sample_size();
  int row_start[8], along[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int channel = threadIdx.x * 8 + i;
    const int row = top + channel / run;
    const bool inside = channel / run < window.kernel.h && row >= 0 && row < input.h;
    row_start[i] = inside ? row * row_size : -1;
    along[i] = channel % run - window.padding.w * input.c;
  }
#pragma unroll 2
  for (int column = threadIdx.y; column < output.w; column += blockDim.y) {
    Pack<T, 8> values;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int source = column * window.stride.w * input.c + along[i];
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

}  // namespace

void launch(const Concat& op, const Context& at) {
  start_copy(at, op.a, 0, op.y, 0, op.a.shape.c);
  start_copy(at, op.b, 0, op.y, op.a.shape.c, op.b.shape.c);
}

void launch(const TakeChannels& op, const Context& at) {
  start_copy(at, op.x, op.first, op.y, 0, op.y.shape.c);
}

void launch(const Transpose& op, const Context& at) {
  const auto move = [&]<class T>() {
    start(transpose<T>, one_thread_each(op.y.size()), at.stream, op.y.size(), op.y.shape.sample_size(),
          op.rows, at.of<T>(op.x), at.of<T>(op.y));
  };
  if (op.y.type == DType::u8) return move.operator()<std::uint8_t>();
  for_type(op.y.type, move);
}

void launch(const Unfold& op, const Context& at) {
  for_type(op.y.type, [&]<class T>() {
    const unsigned packs = op.y.shape.c / 8;
    const Grid by_row{static_cast<unsigned>(op.y.shape.n * op.y.shape.h), {packs, ceil_div(32U, packs)}};
    start(unfold<T>, by_row, at.stream, op.x.shape, op.y.shape, op.window, at.of<T>(op.x),
          at.of<Pack<T, 8>>(op.y));
  });
}

void launch(const Fold& op, const Context& at) {
  start(fold, one_thread_each(op.y.size()), at.stream, op.y.size(), op.x.shape, op.y.shape, op.block,
        at.of(op.x), at.of(op.y));
}

}  // namespace gputrain::nn::cuda
