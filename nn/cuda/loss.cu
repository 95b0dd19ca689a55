// The CUDA kernel of the losses.
#include <cub/block/block_reduce.cuh>

#include "nn/cuda/common.cuh"

namespace gputrain::nn::cuda {
namespace {

// Either `labels` or `targets` is null.
template <class T>
struct LossInputs {
  const T* output;
  const int* labels;
  const float *targets, *row_mask;
  Index pixels;
  unsigned area;         // Pixels in one sample.
  int channels, stride;  // The stride includes the padding.
  LossKind kind;

  static LossInputs of(const Loss& op, const Context& ctx) {
    const Shape& shape = op.output.shape;
    const bool has_labels = op.targets.type == DType::i32;
    return {ctx.data<T>(op.output),
            has_labels ? ctx.data<int>(op.targets) : nullptr,
            has_labels ? nullptr : ctx.data(op.targets),
            ctx.data(op.row_mask),
            static_cast<Index>(shape.pixels()),
            static_cast<unsigned>(shape.h * shape.w),
            op.classes(),
            shape.c,
            op.kind};
  }

  __device__ bool has_sample(Index pixel) const { return row_mask[pixel / area] != 0; }
  __device__ bool is_ignored(Index pixel) const {
    return labels != nullptr ? labels[pixel] == ignored_label
                             : kind == LossKind::cross_entropy && isnan(target_at(pixel, 0));
  }
  __device__ float output_at(Index pixel, int c) const {
    return static_cast<float>(output[pixel * stride + c]);
  }
  __device__ float target_at(Index pixel, int c) const { return targets[pixel * channels + c]; }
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

// Returns this thread's part of the pixel's totals, and hands each unscaled gradient to `store`.
template <class T, class Store>
__device__ LossTotals cross_entropy(const LossInputs<T>& in, Index pixel, const Lanes& lanes,
                                    const float* class_weights, float smoothing, Store store) {
  const int label = in.labels != nullptr ? in.labels[pixel] : 0;
  const auto weight_of = [&](int c) { return class_weights != nullptr ? class_weights[c] : 1; };
  const auto target_of = [&](int c) {
    return smoothed_target(in.labels != nullptr ? static_cast<float>(c == label) : in.target_at(pixel, c),
                           smoothing, in.channels, weight_of(c));
  };
  float largest = -INFINITY;
  for (int c = lanes.index(); c < in.channels; c += lanes.count)
    largest = fmaxf(largest, in.output_at(pixel, c));
  largest = lanes.reduce(largest, [](float a, float b) { return fmaxf(a, b); });
  float exp_sum = 0;
  float target_sum = 0;
  for (int c = lanes.index(); c < in.channels; c += lanes.count) {
    exp_sum += expf(in.output_at(pixel, c) - largest);
    target_sum += target_of(c);
  }
  const float log_sum = logf(lanes.sum(exp_sum));
  target_sum = lanes.sum(target_sum);
  LossTotals totals{0, lanes.index() != 0 ? 0 : in.labels != nullptr ? weight_of(label) : 1};
  for (int c = lanes.index(); c < in.channels; c += lanes.count) {
    const float log_probability = in.output_at(pixel, c) - largest - log_sum;
    totals.loss -= target_of(c) * log_probability;
    store(c, target_sum * expf(log_probability) - target_of(c));
  }
  return totals;
}

struct AddTotals {
  __device__ LossTotals operator()(const LossTotals& a, const LossTotals& b) const {
    return {a.loss + b.loss, a.weight + b.weight};
  }
};

template <class T>
__global__ void loss(LossInputs<T> in, Lanes lanes, const float* class_weights, float smoothing, float factor,
                     const OptimizerState* state, T* doutput, LossTotals* block_totals) {
  await_earlier_kernels();
  const float scale = factor * state->loss_scale;
  const AddTotals add;
  LossTotals totals{};
  for (Index pixel = thread_index() / lanes.count; pixel < in.pixels;
       pixel += gridDim.x * blockDim.x / lanes.count) {
    const auto store = [&](int c, float gradient) {
      if (doutput != nullptr) doutput[pixel * in.stride + c] = static_cast<T>(gradient * scale);
    };
    for (int c = in.channels + lanes.index(); c < in.stride; c += lanes.count) store(c, 0);
    if (!in.has_sample(pixel) || in.is_ignored(pixel)) {
      for (int c = lanes.index(); c < in.channels; c += lanes.count) store(c, 0);
    } else if (in.kind == LossKind::cross_entropy) {
      totals = add(totals, cross_entropy(in, pixel, lanes, class_weights, smoothing, store));
    } else {
      for (int c = lanes.index(); c < in.channels; c += lanes.count) {
        const float target = in.target_at(pixel, c);
        const LossTerm term = isnan(target)
                                  ? LossTerm{}
                                  : elementwise_loss(in.kind, in.output_at(pixel, c), target,
                                                     class_weights != nullptr ? class_weights[c] : 1);
        totals = add(totals, {term.value, isnan(target) ? 0.0F : 1.0F});
        store(c, term.gradient);
      }
    }
  }
  using Reduce = cub::BlockReduce<LossTotals, BlockLoss::threads>;
  __shared__ typename Reduce::TempStorage storage;
  totals = Reduce(storage).Reduce(totals, add);
  if (threadIdx.x == 0) block_totals[blockIdx.x] = {totals.loss * factor, totals.weight * factor};
}

void launch_block_loss(const BlockLoss& blocks, const Context& ctx) {
  const Loss& op = blocks.loss;
  dispatch_type(op.output.type, [&]<class T>() {
    launch(loss<T>, {static_cast<unsigned>(op.totals.shape.w), BlockLoss::threads}, ctx.stream,
           LossInputs<T>::of(op, ctx), Lanes{blocks.threads_per_pixel}, ctx.data(op.class_weights),
           op.smoothing, op.factor, ctx.data<OptimizerState>(op.state), ctx.data<T>(op.doutput),
           ctx.data<LossTotals>(op.totals));
  });
}

const Registration loss_kernels([] { register_kernel(launch_block_loss); });

}  // namespace
}  // namespace gputrain::nn::cuda
