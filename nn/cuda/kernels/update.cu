// From gradients to new weights. A block handles one segment, four values to a thread.
#include <cub/block/block_reduce.cuh>

#include "nn/cuda/kernels/common.cuh"

namespace gputrain::nn::cuda {
namespace {

using Quad = Pack<float, 4>;
constexpr unsigned segment_threads = Segment::max_size / 4;

__global__ void sum_squares(const Segment* segments, const Quad* gradients, float* sums) {
  await_earlier_kernels();
  const Segment segment = segments[blockIdx.x];
  const bool counts = !segment.is_statistic && threadIdx.x * 4 < segment.size;
  const Quad g = counts ? gradients[segment.offset / 4 + threadIdx.x] : Quad{};
  using Reduce = cub::BlockReduce<float, segment_threads>;
  __shared__ Reduce::TempStorage storage;
  const float total = Reduce(storage).Sum(g[0] * g[0] + g[1] * g[1] + g[2] * g[2] + g[3] * g[3]);
  if (threadIdx.x == 0) sums[blockIdx.x] = total;
}

__global__ void begin_update(const __grid_constant__ UpdateRule rule, const LossTotals* totals,
                             const float* squares, int square_count, OptimizerState* state, Clock* clock,
                             StepRecord* records, UpdateFactors* factors) {
  await_earlier_kernels();
  double sum = 0;
  for (int i = threadIdx.x; i < square_count; i += block_threads) sum += squares[i];
  using Reduce = cub::BlockReduce<double, block_threads>;
  __shared__ Reduce::TempStorage storage;
  sum = Reduce(storage).Sum(sum);
  if (threadIdx.x == 0) *factors = rule.begin(*totals, sum, *state, *clock, records);
}

// They start at `first` of the flat buffers.
template <class T>
struct BucketValues {
  int first;
  const Quad* gradients;
  Quad *weights, *first_moments, *second_moments;
  Pack<T, 4>* narrow_weights;
};

template <class T>
__global__ void update(const Segment* segments, const UpdateFactors* step_factors, BucketValues<T> bucket,
                       StepTimes* times) {
  await_earlier_kernels();
  const Segment segment = segments[blockIdx.x];
  const UpdateFactors factors = *step_factors;
  if (times != nullptr && blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) atomicAdd(&times->whole, now());
  if (factors.skip || threadIdx.x * 4 >= segment.size) return;
  const unsigned index = (segment.offset - bucket.first) / 4 + threadIdx.x;
  const Quad gradient = bucket.gradients[index];
  const Quad old = bucket.weights[index];
  Quad first = load_or<4>(bucket.first_moments, index, 0);
  Quad second = load_or<4>(bucket.second_moments, index, 0);
  const Quad weight = Quad::of([&](int i) {
    if (segment.is_statistic) return updated_statistic(segment, old[i], gradient[i]);
    if (factors.kind == OptimizerKind::sgd)
      return updated_by_sgd(factors, segment, old[i], gradient[i], first.values[i]);
    return updated_by_adamw(factors, segment, old[i], gradient[i], first.values[i], second.values[i]);
  });
  bucket.weights[index] = weight;
  if (bucket.first_moments != nullptr) bucket.first_moments[index] = first;
  if (bucket.second_moments != nullptr) bucket.second_moments[index] = second;
  if (bucket.narrow_weights != nullptr)
    bucket.narrow_weights[index] = Pack<T, 4>::of([&](int i) { return weight[i]; });
}

__global__ void stamp(StepTimes::Nanoseconds* span, bool ends) { *span += ends ? now() : -now(); }

Grid per_segment(const Tensor& segments) {
  return {static_cast<unsigned>(segments.shape.n), segment_threads};
}

}  // namespace

void launch(const SumSquares& op, const Context& at) {
  start(sum_squares, per_segment(op.segments), at.stream, at.of<Segment>(op.segments),
        at.of<Quad>(op.gradients), at.of(op.sums));
}

void launch(const StartExchange& op, const Context& at) {
  stamp<<<1, 1, 0, at.stream>>>(&at.of<StepTimes>(op.times)->exchange, false);
}

void launch(const AllReduce& op, const Context& at, Collective& collective) {
  collective.sum(at.of(op.values), op.values.size(), at.stream);
  if (op.is_last) stamp<<<1, 1, 0, at.stream>>>(&at.of<StepTimes>(op.times)->exchange, true);
}

void launch(const BeginUpdate& op, const Context& at) {
  start(begin_update, {1, block_threads}, at.stream, op.rule, at.of<LossTotals>(op.totals), at.of(op.squares),
        op.squares ? op.squares.size() : 0, at.of<OptimizerState>(op.state), at.of<Clock>(op.clock),
        at.of<StepRecord>(op.records), at.of<UpdateFactors>(op.factors));
}

void launch(const Update& op, const Context& at) {
  for_type(op.narrow_weights.type, [&]<class T>() {
    const BucketValues<T> bucket{static_cast<int>(op.weights.offset),
                                 at.of<Quad>(op.gradients),
                                 at.of<Quad>(op.weights),
                                 at.of<Quad>(op.first_moments),
                                 at.of<Quad>(op.second_moments),
                                 at.of<Pack<T, 4>>(op.narrow_weights)};
    start(update<T>, per_segment(op.segments), at.stream, at.of<Segment>(op.segments),
          at.of<UpdateFactors>(op.factors), bucket, at.of<StepTimes>(op.times));
  });
}

}  // namespace gputrain::nn::cuda
