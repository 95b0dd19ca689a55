// The CUDA kernel of a Loss whose formula takes one pixel at a time.
#pragma once

#include <cub/block/block_reduce.cuh>

#include "nn/cuda/primitives/common.cuh"

namespace gputrain::nn::cuda {

// Either `labels` or `targets` is null.
template <class T>
struct LossInputs {
  const T* output;
  const int* labels;
  const float *targets, *row_mask, *class_weights;
  Index pixels;
  unsigned area;         // Pixels in one sample.
  int channels, stride;  // The stride includes the padding.
  float smoothing, factor;

  __device__ float output_at(Index pixel, int c) const {
    return static_cast<float>(output[pixel * stride + c]);
  }
  __device__ float target_at(Index pixel, int c) const { return targets[pixel * channels + c]; }
  __device__ float weight_of(int c) const { return class_weights != nullptr ? class_weights[c] : 1; }
};

// The threads that share one pixel: a power of two of them, within a warp.
struct Lanes {
  int count;

  __device__ int index() const { return threadIdx.x & (count - 1); }

  // Combines the values of all the pixel's threads, and returns the result to each of them.
  template <class Combine>
  __device__ float reduce(float value, Combine combine) const {
    const unsigned members = (count == 32 ? full_warp_mask : (1U << count) - 1)
                             << (threadIdx.x % 32 - index());
    for (int distance = count / 2; distance > 0; distance /= 2)
      value = combine(value, __shfl_xor_sync(members, value, distance));
    return value;
  }

  __device__ float sum(float value) const {
    return reduce(value, [](float a, float b) { return a + b; });
  }
};

struct AddTotals {
  __device__ LossTotals operator()(const LossTotals& a, const LossTotals& b) const {
    return {a.loss + b.loss, a.weight + b.weight};
  }
};

// Formula::add adds this thread's part of a pixel to the totals, and hands each unscaled gradient to `store`.
// It is not called for a pixel of which Formula::is_ignored is true.
template <class Formula, class T>
__global__ void pixel_loss(LossInputs<T> in, Lanes lanes, const OptimizerState* state, T* doutput,
                           LossTotals* block_totals) {
  await_earlier_kernels();
  const float scale = in.factor * state->loss_scale;
  LossTotals totals{};
  for (Index pixel = thread_index() / lanes.count; pixel < in.pixels;
       pixel += gridDim.x * blockDim.x / lanes.count) {
    const auto store = [&](int c, float gradient) {
      if (doutput != nullptr) doutput[pixel * in.stride + c] = static_cast<T>(gradient * scale);
    };
    const bool counts = in.row_mask[pixel / in.area] != 0 && !Formula::is_ignored(in, pixel);
    for (int c = (counts ? in.channels : 0) + lanes.index(); c < in.stride; c += lanes.count) store(c, 0);
    if (counts) Formula::add(in, pixel, lanes, store, totals);
  }
  using Reduce = cub::BlockReduce<LossTotals, BlockLoss::threads>;
  __shared__ typename Reduce::TempStorage storage;
  totals = Reduce(storage).Reduce(totals, AddTotals{});
  if (threadIdx.x == 0) block_totals[blockIdx.x] = {totals.loss * in.factor, totals.weight * in.factor};
}

template <class Formula>
void launch_pixel_loss(const BlockLoss& blocks, const Context& ctx) {
  const Loss& op = blocks.loss;
  const Shape& shape = op.output.shape;
  const bool has_labels = op.targets.type == DType::i32;
  dispatch_type(op.output.type, [&]<class T>() {
    launch(pixel_loss<Formula, T>, {static_cast<unsigned>(op.totals.shape.w), BlockLoss::threads}, ctx.stream,
           LossInputs<T>{ctx.data<T>(op.output), has_labels ? ctx.data<int>(op.targets) : nullptr,
                         has_labels ? nullptr : ctx.data(op.targets), ctx.data(op.row_mask),
                         ctx.data(op.class_weights), static_cast<Index>(shape.pixels()),
                         static_cast<unsigned>(shape.h * shape.w), op.classes(), shape.c, op.smoothing,
                         op.factor},
           Lanes{blocks.threads_per_pixel}, ctx.data<OptimizerState>(op.state), ctx.data<T>(op.doutput),
           ctx.data<LossTotals>(op.totals));
  });
}

}  // namespace gputrain::nn::cuda
