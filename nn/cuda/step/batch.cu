// The CUDA kernels that load a batch from the stored samples, and apply mixup and CutMix to it. blockIdx.x is
// the row, and blockIdx.y a part of it.
#include <algorithm>

#include "nn/cuda/primitives/common.cuh"
#include "nn/graph/mixing.hpp"

namespace gputrain::nn::cuda {
namespace {

constexpr int items_per_thread = 4;

// The source and the destination of one of the batch's tensors.
template <class Stored, class T>
struct Transfer {
  const Stored* stored;
  const float* normalization;
  T* batch;
  Shape shape;
};

// An image's pixel goes to one thread; a long vector is spread over many.
GPUTRAIN_PORTABLE int channels_per_item(const Shape& shape) { return shape.c <= 4 ? shape.c : 1; }

// Padding is zero before normalisation, which is black in an image. A cutout is zero after normalisation.
template <class Stored, class T>
__device__ void load_values(const Transfer<Stored, T>& transfer, const SampleDraw& draw, bool with_cutout) {
  const Shape& shape = transfer.shape;
  const int span = channels_per_item(shape);
  const unsigned size = shape.sample_size();
  const Stored* stored = transfer.stored;
  T* row = transfer.batch + Index{blockIdx.x} * size;
#pragma unroll items_per_thread
  for (unsigned first = (blockIdx.y * blockDim.x + threadIdx.x) * span; first < size;
       first += gridDim.y * blockDim.x * span) {
    const unsigned pixel = first / shape.c;
    const int y = pixel / shape.w;
    const int x = pixel - y * shape.w;
    const std::int64_t source = draw.source_pixel(y, x, shape);
    const bool in_cutout = with_cutout && draw.in_cutout(y, x);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i >= span) break;
      const int c = first - pixel * shape.c + i;
      const float value = source < 0 ? 0 : static_cast<float>(__ldg(stored + source * shape.c + c));
      row[first + i] = static_cast<T>(in_cutout ? 0
                                                : value * __ldg(transfer.normalization + c) +
                                                      __ldg(transfer.normalization + shape.c + c));
    }
  }
}

__device__ void load_labels(const Transfer<int, int>& labels, const SampleDraw& draw) {
  const int area = labels.shape.h * labels.shape.w;
  for (int pixel = blockIdx.y * blockDim.x + threadIdx.x; pixel < area; pixel += gridDim.y * blockDim.x) {
    const std::int64_t source =
        draw.source_pixel(pixel / labels.shape.w, pixel % labels.shape.w, labels.shape);
    labels.batch[Index{blockIdx.x} * area + pixel] = source < 0 ? ignored_label : labels.stored[source];
  }
}

// The targets are in either `labels` or `targets`. `labels.stored` is null in the second case.
template <class Stored, class T>
__global__ void load_batch(Sampling sampling, const Cursor* cursor, Transfer<Stored, T> inputs,
                           Transfer<int, int> labels, Transfer<float, float> targets, RandomKey* keys,
                           float* row_mask, StepTimes* times) {
  await_earlier_kernels();
  const bool keeps_time = times != nullptr && threadIdx.x == 0;
  if (keeps_time && blockIdx.x == 0 && blockIdx.y == 0) {
    const StepTimes::Nanoseconds start = now();
    atomicAdd(&times->loading, -start);
    if (cursor->rows_done == 0) atomicAdd(&times->total, -start);
  }
  __shared__ alignas(SampleDraw) std::byte shared[sizeof(SampleDraw)];
  if (threadIdx.x == 0)
    *reinterpret_cast<SampleDraw*>(shared) = draw_sample(sampling, *cursor, blockIdx.x, inputs.shape);
  __syncthreads();
  const SampleDraw draw = *reinterpret_cast<SampleDraw*>(shared);
  if (blockIdx.y == 0 && threadIdx.x == 0) {
    keys[blockIdx.x] = draw.key;
    row_mask[blockIdx.x] = draw.sample < 0 ? 0 : 1;
  }
  if constexpr (std::is_same_v<Stored, int>) {
    load_labels(inputs, draw);
  } else {
    load_values(inputs, draw, true);
  }
  const SampleDraw for_target = targets.shape.h * targets.shape.w > 1 ? draw : draw.without_augmentation();
  if (labels.stored != nullptr) load_labels(labels, for_target);
  if (labels.stored == nullptr) load_values(targets, for_target, false);
  if (keeps_time && blockIdx.x == gridDim.x - 1 && blockIdx.y == gridDim.y - 1)
    atomicAdd(&times->loading, now());
}

__global__ void advance_rows(Cursor* cursor, int rows) {
  await_earlier_kernels();
  cursor->rows_done += rows;
}

__global__ void store_mix_draw(Sampling sampling, const Cursor* cursor, Shape image, MixDraw* draw) {
  await_earlier_kernels();
  *draw = draw_mix(sampling, cursor->step, image);
}

template <class From, class To>
__global__ void mix_rows(const MixDraw* step_draw, const From* x, Shape shape, To* y) {
  await_earlier_kernels();
  const MixDraw draw = *step_draw;
  const unsigned size = shape.sample_size();
#pragma unroll 4
  for (unsigned index = blockIdx.y * blockDim.x + threadIdx.x; index < size; index += gridDim.y * blockDim.x)
    y[Index{blockIdx.x} * size + index] = static_cast<To>(mixed_value(draw, x, shape, blockIdx.x, index));
}

void launch_load_batch(const LoadBatch& op, const Context& ctx) {
  const Shape& shape = op.inputs.shape;
  const bool has_labels = op.targets.type == DType::i32;
  const Transfer<int, int> labels{has_labels ? ctx.data<int>(op.stored_targets) : nullptr, nullptr,
                                  ctx.data<int>(op.targets), op.targets.shape};
  const Transfer<float, float> targets{ctx.data(op.stored_targets), ctx.data(op.target_normalization),
                                       ctx.data(op.targets), op.targets.shape};
  const auto parts = ceil_div<std::int64_t>(shape.sample_size() / channels_per_item(shape),
                                            block_threads * items_per_thread);
  const Grid grid{{static_cast<unsigned>(shape.n), static_cast<unsigned>(std::min<std::int64_t>(parts, 16))},
                  block_threads};
  const auto load = [&]<class Stored, class T>(const Stored* stored, T* inputs) {
    launch(load_batch<Stored, T>, grid, ctx, op.sampling, op.cursor,
           Transfer<Stored, T>{stored, ctx.data(op.input_normalization), inputs, shape}, labels, targets,
           op.keys, op.row_mask, op.times);
  };
  if (op.inputs.type == DType::i32)
    return load(ctx.data<const int>(op.stored_inputs), ctx.data<int>(op.inputs));
  dispatch_type(op.inputs.type, [&]<class T>() {
    if (op.stored_inputs.type == DType::u8)
      return load(ctx.data<const std::uint8_t>(op.stored_inputs), ctx.data<T>(op.inputs));
    load(ctx.data<const float>(op.stored_inputs), ctx.data<T>(op.inputs));
  });
}

void launch_advance_rows(const AdvanceRows& op, const Context& ctx) {
  launch(advance_rows, {1, 1}, ctx, op.cursor, op.rows);
}

void launch_draw_mix(const DrawMix& op, const Context& ctx) {
  launch(store_mix_draw, {1, 1}, ctx, op.sampling, op.cursor, op.image, op.draw);
}

void launch_mix_rows(const MixRows& op, const Context& ctx) {
  const Shape& shape = op.y.shape;
  const auto parts =
      std::min<std::int64_t>(ceil_div<std::int64_t>(shape.sample_size(), 4 * block_threads), 16);
  const Grid grid{{static_cast<unsigned>(shape.n), static_cast<unsigned>(parts)}, block_threads};
  const auto* draw = ctx.data<MixDraw>(op.draw);
  if (op.x.type == DType::i32) return launch(mix_rows<int, float>, grid, ctx, draw, op.x, shape, op.y);
  dispatch_type(op.y.type, [&]<class T>() { launch(mix_rows<T, T>, grid, ctx, draw, op.x, shape, op.y); });
}

const Registration batch_kernels([] {
  register_kernels(launch_load_batch, launch_advance_rows, launch_draw_mix, launch_mix_rows);
});

}  // namespace
}  // namespace gputrain::nn::cuda
