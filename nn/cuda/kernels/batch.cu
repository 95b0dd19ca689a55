// Loading a batch from the samples on the device. blockIdx.x is the row, and blockIdx.y a part of it.
#include <algorithm>

#include "nn/cuda/kernels/common.cuh"

namespace gputrain::nn::cuda {
namespace {

constexpr int items_per_thread = 4;

template <class Stored, class T>
struct Transfer {
  const Stored* stored;
  const float* normalization;
  T* batch;
  Shape shape;
};

// An image's pixel goes to one thread; a long vector is spread over many.
GPUTRAIN_PORTABLE int channels_per_item(const Shape& shape) { return shape.c <= 4 ? shape.c : 1; }

// Padding is a stored zero, which is black in an image; a hole is zero after normalisation.
template <class Stored, class T>
__device__ void load_values(const Transfer<Stored, T>& transfer, const Draw& drawn, bool with_hole) {
  const Shape& shape = transfer.shape;
  const int span = channels_per_item(shape);
  const unsigned size = shape.sample_size();
  const Stored* stored = transfer.stored;
  T* row = transfer.batch + blockIdx.x * size;
#pragma unroll items_per_thread
  for (unsigned first = (blockIdx.y * blockDim.x + threadIdx.x) * span; first < size;
       first += gridDim.y * blockDim.x * span) {
    const unsigned pixel = first / shape.c;
    const int y = pixel / shape.w;
    const int x = pixel - y * shape.w;
    const std::int64_t source = drawn.source_pixel(y, x, shape);
    const bool in_hole = with_hole && drawn.in_hole(y, x);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i >= span) break;
      const int c = first - pixel * shape.c + i;
      const float value = source < 0 ? 0 : static_cast<float>(__ldg(stored + source * shape.c + c));
      row[first + i] = static_cast<T>(in_hole ? 0
                                              : value * __ldg(transfer.normalization + c) +
                                                    __ldg(transfer.normalization + shape.c + c));
    }
  }
}

__device__ void load_labels(const Transfer<int, int>& labels, const Draw& drawn) {
  const int area = labels.shape.h * labels.shape.w;
  for (int pixel = blockIdx.y * blockDim.x + threadIdx.x; pixel < area; pixel += gridDim.y * blockDim.x) {
    const std::int64_t source =
        drawn.source_pixel(pixel / labels.shape.w, pixel % labels.shape.w, labels.shape);
    labels.batch[blockIdx.x * area + pixel] = source < 0 ? ignored_label : labels.stored[source];
  }
}

// Either `labels` or `targets` is null.
template <class Stored, class T>
__global__ void load_batch(Sampling sampling, const Clock* clock, Transfer<Stored, T> inputs,
                           Transfer<int, int> labels, Transfer<float, float> targets, RandomKey* keys,
                           float* present, StepTimes* times) {
  await_earlier_kernels();
  const bool keeps_time = times != nullptr && threadIdx.x == 0;
  if (keeps_time && blockIdx.x == 0 && blockIdx.y == 0) {
    const StepTimes::Nanoseconds start = now();
    atomicAdd(&times->loading, -start);
    if (clock->rows_done == 0) atomicAdd(&times->whole, -start);
  }
  __shared__ alignas(Draw) std::byte shared[sizeof(Draw)];
  if (threadIdx.x == 0) *reinterpret_cast<Draw*>(shared) = draw(sampling, *clock, blockIdx.x, inputs.shape);
  __syncthreads();
  const Draw drawn = *reinterpret_cast<Draw*>(shared);
  if (blockIdx.y == 0 && threadIdx.x == 0) {
    keys[blockIdx.x] = drawn.dropout;
    present[blockIdx.x] = drawn.sample < 0 ? 0 : 1;
  }
  load_values(inputs, drawn, true);
  const Draw for_target = targets.shape.h * targets.shape.w > 1 ? drawn : drawn.unmoved();
  if (labels.stored != nullptr) load_labels(labels, for_target);
  if (labels.stored == nullptr) load_values(targets, for_target, false);
  if (keeps_time && blockIdx.x == gridDim.x - 1 && blockIdx.y == gridDim.y - 1)
    atomicAdd(&times->loading, now());
}

__global__ void advance_rows(Clock* clock, int rows) {
  await_earlier_kernels();
  clock->rows_done += rows;
}

}  // namespace

void launch(const LoadBatch& op, const Context& at) {
  const Shape& shape = op.inputs.shape;
  const bool has_labels = op.targets.type == DType::i32;
  const Transfer<int, int> labels{has_labels ? at.of<int>(op.all_targets) : nullptr, nullptr,
                                  at.of<int>(op.targets), op.targets.shape};
  const Transfer<float, float> targets{at.of(op.all_targets), at.of(op.target_normalization),
                                       at.of(op.targets), op.targets.shape};
  const auto parts = ceil_div<std::int64_t>(shape.sample_size() / channels_per_item(shape),
                                            block_threads * items_per_thread);
  const Grid grid{{static_cast<unsigned>(shape.n), static_cast<unsigned>(std::min<std::int64_t>(parts, 16))},
                  block_threads};
  for_type(op.inputs.type, [&]<class T>() {
    const auto from = [&]<class Stored>(const Stored* stored) {
      start(load_batch<Stored, T>, grid, at.stream, op.sampling, at.of<Clock>(op.clock),
            Transfer<Stored, T>{stored, at.of(op.input_normalization), at.of<T>(op.inputs), shape}, labels,
            targets, at.of<RandomKey>(op.keys), at.of(op.present), at.of<StepTimes>(op.times));
    };
    if (op.all_inputs.type == DType::u8) return from(at.of<const std::uint8_t>(op.all_inputs));
    from(at.of<const float>(op.all_inputs));
  });
}

void launch(const AdvanceRows& op, const Context& at) {
  start(advance_rows, {1, 1}, at.stream, at.of<Clock>(op.clock), op.rows);
}

}  // namespace gputrain::nn::cuda
