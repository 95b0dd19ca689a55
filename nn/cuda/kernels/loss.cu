// Losses, and the tallies of a validation.
#include <cub/block/block_reduce.cuh>

#include "nn/cuda/kernels/common.cuh"

namespace gputrain::nn::cuda {
namespace {

// Either `labels` or `targets` is null.
template <class T>
struct Scored {
  const T* output;
  const int* labels;
  const float *targets, *present;
  unsigned pixels, area;
  int channels;
  LossKind kind;

  template <class Op>
  static Scored of(const Op& op, const Context& at) {
    const Shape& shape = op.output.shape;
    const bool has_labels = op.targets.type == DType::i32;
    return {at.of<T>(op.output),
            has_labels ? at.of<int>(op.targets) : nullptr,
            has_labels ? nullptr : at.of(op.targets),
            at.of(op.present),
            static_cast<unsigned>(shape.pixels()),
            static_cast<unsigned>(shape.h * shape.w),
            shape.c,
            op.kind};
  }

  __device__ bool is_present(unsigned pixel) const { return present[pixel / area] != 0; }
  __device__ float output_at(unsigned pixel, int c) const {
    return static_cast<float>(output[pixel * channels + c]);
  }
  __device__ float target_at(unsigned pixel, int c) const { return targets[pixel * channels + c]; }
};

// The threads that share one pixel: a power of two of them, within a warp.
struct Lanes {
  int count;

  __device__ int own() const { return threadIdx.x & (count - 1); }

  template <class Combine>
  __device__ float all(float value, Combine combine) const {
    const unsigned members = (count == 32 ? whole_warp : (1U << count) - 1) << (threadIdx.x % 32 - own());
    for (int distance = count / 2; distance > 0; distance /= 2)
      value = combine(value, __shfl_xor_sync(members, value, distance));
    return value;
  }

  __device__ float sum(float value) const {
    return all(value, [](float a, float b) { return a + b; });
  }
};

// Returns this thread's part of the pixel's totals, and hands each unscaled slope to `store`.
template <class T, class Store>
__device__ LossTotals cross_entropy(const Scored<T>& in, unsigned pixel, const Lanes& lanes,
                                    const float* class_weights, float smoothing, Store store) {
  const int label = in.labels != nullptr ? in.labels[pixel] : 0;
  const auto weight_of = [&](int c) { return class_weights != nullptr ? class_weights[c] : 1; };
  const auto target_of = [&](int c) {
    return smoothed_target(in.labels != nullptr ? static_cast<float>(c == label) : in.target_at(pixel, c),
                           smoothing, in.channels, weight_of(c));
  };
  float largest = -INFINITY;
  for (int c = lanes.own(); c < in.channels; c += lanes.count)
    largest = fmaxf(largest, in.output_at(pixel, c));
  largest = lanes.all(largest, [](float a, float b) { return fmaxf(a, b); });
  float exponentials = 0;
  float mass = 0;
  for (int c = lanes.own(); c < in.channels; c += lanes.count) {
    exponentials += expf(in.output_at(pixel, c) - largest);
    mass += target_of(c);
  }
  const float log_sum = logf(lanes.sum(exponentials));
  mass = lanes.sum(mass);
  LossTotals totals{0, lanes.own() != 0 ? 0 : in.labels != nullptr ? weight_of(label) : 1};
  for (int c = lanes.own(); c < in.channels; c += lanes.count) {
    const float log_probability = in.output_at(pixel, c) - largest - log_sum;
    totals.loss -= target_of(c) * log_probability;
    store(c, mass * expf(log_probability) - target_of(c));
  }
  return totals;
}

struct AddTotals {
  __device__ LossTotals operator()(const LossTotals& a, const LossTotals& b) const {
    return {a.loss + b.loss, a.weight + b.weight};
  }
};

template <class T>
__global__ void loss(Scored<T> in, Lanes lanes, const float* class_weights, float smoothing, float factor,
                     const OptimizerState* state, T* doutput, LossTotals* block_totals) {
  await_earlier_kernels();
  const float scale = factor * state->loss_scale;
  const AddTotals add;
  LossTotals totals{};
  for (unsigned pixel = thread_index() / lanes.count; pixel < in.pixels;
       pixel += gridDim.x * blockDim.x / lanes.count) {
    const auto store = [&](int c, float slope) {
      if (doutput != nullptr) doutput[pixel * in.channels + c] = static_cast<T>(slope * scale);
    };
    if (!in.is_present(pixel) || (in.labels != nullptr && in.labels[pixel] == ignored_label)) {
      for (int c = lanes.own(); c < in.channels; c += lanes.count) store(c, 0);
    } else if (in.kind == LossKind::cross_entropy) {
      totals = add(totals, cross_entropy(in, pixel, lanes, class_weights, smoothing, store));
    } else {
      for (int c = lanes.own(); c < in.channels; c += lanes.count) {
        const LossTerm term = elementwise_loss(in.kind, in.output_at(pixel, c), in.target_at(pixel, c));
        totals = add(totals, {term.value, 1});
        store(c, term.slope);
      }
    }
  }
  using Reduce = cub::BlockReduce<LossTotals, BlockLoss::threads>;
  __shared__ typename Reduce::TempStorage storage;
  totals = Reduce(storage).Reduce(totals, add);
  if (threadIdx.x == 0) block_totals[blockIdx.x] = {totals.loss * factor, totals.weight * factor};
}

template <class Value>
__device__ int largest_of(int count, Value value) {
  int best = 0;
  for (int c = 1; c < count; ++c) best = value(c) > value(best) ? c : best;
  return best;
}

// Whole numbers add exactly in any order, so these atomics repeat.
template <class T>
__global__ void tally(Scored<T> in, const LossTotals* totals, double* tallies) {
  await_earlier_kernels();
  const unsigned pixel = thread_index();
  if (pixel == 0) {
    tallies[Tally::loss] += totals->loss;
    tallies[Tally::weight] += totals->weight;
  }
  if (pixel >= in.pixels || !in.is_present(pixel)) return;
  if (pixel % in.area == 0) atomicAdd(&tallies[Tally::samples], 1.0);
  const auto count = [&](int target, int guess) {
    atomicAdd(&tallies[Tally::per_class + 2 * target], 1.0);
    if (guess == target) atomicAdd(&tallies[Tally::per_class + 2 * target + 1], 1.0);
  };
  if (in.kind == LossKind::cross_entropy) {
    count(in.labels != nullptr ? in.labels[pixel]
                               : largest_of(in.channels, [&](int c) { return in.target_at(pixel, c); }),
          largest_of(in.channels, [&](int c) { return in.output_at(pixel, c); }));
  } else if (in.kind == LossKind::bce) {
    for (int c = 0; c < in.channels; ++c) count(in.target_at(pixel, c) > 0.5F, in.output_at(pixel, c) > 0);
  }
}

}  // namespace

void launch(const BlockLoss& blocks, const Context& at) {
  const Loss& op = blocks.loss;
  for_type(op.output.type, [&]<class T>() {
    start(loss<T>, {static_cast<unsigned>(op.totals.shape.w), BlockLoss::threads}, at.stream,
          Scored<T>::of(op, at), Lanes{blocks.lanes}, at.of(op.class_weights), op.smoothing, op.factor,
          at.of<OptimizerState>(op.state), at.of<T>(op.doutput), at.of<LossTotals>(op.totals));
  });
}

void launch(const Tally& op, const Context& at) {
  for_type(op.output.type, [&]<class T>() {
    start(tally<T>, one_thread_each(op.output.shape.pixels()), at.stream, Scored<T>::of(op, at),
          at.of<LossTotals>(op.totals), at.of<double>(op.tallies));
  });
}

}  // namespace gputrain::nn::cuda
