// The CUDA kernels that turn gradients into new weights. A block handles one segment, and a thread four
// values.
#include <cub/block/block_reduce.cuh>

#include "nn/cuda/primitives/common.cuh"

namespace gputrain::nn::cuda {
namespace {

using Quad = Pack<float, 4>;
constexpr unsigned segment_threads = Segment::max_size / 4;

__global__ void sum_squares(const Segment* segments, unsigned count, const Quad* gradients, float* sums) {
  await_earlier_kernels();
  float sum = 0;
#pragma unroll
  for (unsigned i = 0; i < SumSquares::segments_per_sum; ++i) {
    const unsigned index = blockIdx.x * SumSquares::segments_per_sum + i;
    const Segment segment = index < count ? segments[index] : Segment{};
    const Quad g = threadIdx.x * 4 < segment.size ? gradients[segment.offset / 4 + threadIdx.x] : Quad{};
    sum += g[0] * g[0] + g[1] * g[1] + g[2] * g[2] + g[3] * g[3];
  }
  using Reduce = cub::BlockReduce<float, segment_threads>;
  __shared__ Reduce::TempStorage storage;
  const float total = Reduce(storage).Sum(sum);
  if (threadIdx.x == 0) sums[blockIdx.x] = total;
}

__global__ void begin_update(const __grid_constant__ UpdateRule rule, const LossTotals* totals,
                             const float* squares, int square_count, OptimizerState* state, Cursor* cursor,
                             StepRecord* records, UpdateFactors* factors) {
  await_earlier_kernels();
  double sum = 0;
#pragma unroll 16
  for (int i = threadIdx.x; i < square_count; i += block_threads) sum += squares[i];
  using Reduce = cub::BlockReduce<double, block_threads>;
  __shared__ Reduce::TempStorage storage;
  sum = Reduce(storage).Sum(sum);
  if (threadIdx.x == 0) *factors = rule.begin(*totals, sum, *state, *cursor, records);
}

__global__ void update_statistics(Index count, const float* momenta, const UpdateFactors* factors,
                                  const float* batch, float* running) {
  await_earlier_kernels();
  const Index i = thread_index();
  if (i < count && !factors->skip) running[i] = updated_statistic(running[i], batch[i], momenta[i]);
}

template <class T>
__global__ void update_averages(Index quads, const UpdateFactors* factors, const Quad* values, Quad* averages,
                                Pack<T, 4>* half_averages) {
  await_earlier_kernels();
  const Index index = thread_index();
  if (index >= quads) return;
  const Quad old = averages[index], value = values[index];
  const Quad average =
      Quad::of([&](int i) { return updated_statistic(old[i], value[i], factors->ema_rate); });
  averages[index] = average;
  if (half_averages != nullptr) half_averages[index] = Pack<T, 4>::of([&](int i) { return average[i]; });
}

// This rank's share of one bucket, in each buffer. It begins at the offset `first` of the gradients.
template <class T>
struct BucketValues {
  std::int64_t first;
  const Quad* gradients;
  Quad *weights, *first_moments, *second_moments;
  Pack<T, 4>* half_weights;
};

template <class T>
__global__ void update(const Segment* segments, const UpdateFactors* step_factors, BucketValues<T> bucket,
                       StepTimes* times) {
  await_earlier_kernels();
  const Segment segment = segments[blockIdx.x];
  const UpdateFactors factors = *step_factors;
  if (times != nullptr && blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) atomicAdd(&times->total, now());
  if (factors.skip || threadIdx.x * 4 >= segment.size) return;
  const Index index = (segment.offset - bucket.first) / 4 + threadIdx.x;
  const Quad gradient = bucket.gradients[index];
  const Quad old = bucket.weights[index];
  Quad first = load_or<4>(bucket.first_moments, index, 0);
  Quad second = load_or<4>(bucket.second_moments, index, 0);
  const Quad weight = Quad::of([&](int i) {
    if (factors.kind == OptimizerKind::sgd)
      return updated_by_sgd(factors, segment, old[i], gradient[i], first.values[i]);
    return updated_by_adamw(factors, segment, old[i], gradient[i], first.values[i], second.values[i]);
  });
  bucket.weights[index] = weight;
  if (bucket.first_moments != nullptr) bucket.first_moments[index] = first;
  if (bucket.second_moments != nullptr) bucket.second_moments[index] = second;
  if (bucket.half_weights != nullptr)
    bucket.half_weights[index] = Pack<T, 4>::of([&](int i) { return weight[i]; });
}

// Begins or ends a span of StepTimes.
__global__ void stamp(StepTimes::Nanoseconds* span, bool ends) { *span += ends ? now() : -now(); }

void launch_sum_squares(const SumSquares& op, const Context& ctx) {
  launch(sum_squares, {static_cast<unsigned>(op.sums.size()), segment_threads}, ctx, op.segments,
         op.segments.shape.n, op.gradients, op.sums);
}

void launch_time_exchange(const TimeExchange& op, const Context& ctx) {
  stamp<<<1, 1, 0, ctx.stream>>>(&ctx.data<StepTimes>(op.times)->exchange, op.ends);
}

void launch_exchange(const Exchange& op, const Context& ctx) {
  ctx.collective->exchange(op.spec(), ctx.data<void>(op.values), ctx.stream);
}

void launch_begin_update(const BeginUpdate& op, const Context& ctx) {
  launch(begin_update, {1, block_threads}, ctx, op.rule, op.totals, op.squares,
         op.squares ? op.squares.size() : 0, op.state, op.cursor, op.records, op.factors);
}

void launch_update_statistics(const UpdateStatistics& op, const Context& ctx) {
  launch(update_statistics, one_thread_each(op.running.size()), ctx, op.running.size(), op.momenta,
         op.factors, op.batch, op.running);
}

void launch_update_averages(const UpdateAverages& op, const Context& ctx) {
  const std::int64_t quads = op.values.size() / 4;
  dispatch_type(op.half_averages.type, [&]<class T>() {
    launch(update_averages<T>, one_thread_each(quads), ctx, quads, op.factors, op.values, op.averages,
           op.half_averages);
  });
}

void launch_update(const Update& op, const Context& ctx) {
  dispatch_type(op.half_weights.type, [&]<class T>() {
    const BucketValues<T> bucket{op.gradients.offset,
                                 ctx.data<Quad>(op.gradients),
                                 ctx.data<Quad>(op.weights),
                                 ctx.data<Quad>(op.first_moments),
                                 ctx.data<Quad>(op.second_moments),
                                 ctx.data<Pack<T, 4>>(op.half_weights)};
    launch(update<T>, {static_cast<unsigned>(op.segments.shape.n), segment_threads}, ctx, op.segments,
           op.factors, bucket, op.times);
  });
}

// Each objective registers the kernel of its own formula.
void launch_loss(const BlockLoss& op, const Context& ctx) { kernel_table().at(op.loss.formula)(op, ctx); }

const Registration update_kernels([] {
  register_kernels(launch_loss, launch_sum_squares, launch_time_exchange, launch_exchange,
                   launch_begin_update, launch_update_statistics, launch_update_averages, launch_update);
});

}  // namespace
}  // namespace gputrain::nn::cuda
