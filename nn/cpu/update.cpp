// The CPU kernels from the loss to the new weights. Each objective registers the kernel of its own formula.
#include <numeric>

#include "nn/cpu/kernel.hpp"

namespace gputrain::nn::cpu {
namespace {

void run_loss(const Loss& op, const Context& ctx) { kernel_table().at(op.formula)(op, ctx); }

void run_exchange(const Exchange& op, const Context& ctx) {
  const StepTimes::Nanoseconds start = now();
  ctx.collective->exchange(op.spec(), ctx.data<void>(op.values), nullptr);
  if (op.times) ctx.data<StepTimes>(op.times)->exchange += now() - start;
}

void sum_squares(const SumSquares& op, const Context& ctx) {
  constexpr std::int64_t run = SumSquares::segments_per_sum;
  ctx.parallel_for(op.sums.size(), run * Segment::max_size, [&](std::int64_t index) {
    double sum = 0;
    for (std::int64_t i = index * run; i < std::min<std::int64_t>((index + 1) * run, op.segments.shape.n);
         ++i) {
      const Segment segment = ctx.data<Segment>(op.segments)[i];
      const float* first = ctx.data(op.gradients) + segment.offset;
      sum = std::inner_product(first, first + segment.size, first, sum);
    }
    ctx.data(op.sums)[index] = static_cast<float>(sum);
  });
}

void begin_update(const BeginUpdate& op, const Context& ctx) {
  const double squares =
      op.squares ? std::accumulate(ctx.data(op.squares), ctx.data(op.squares) + op.squares.size(), 0.0) : 0;
  *ctx.data<UpdateFactors>(op.factors) =
      op.rule.begin(*ctx.data<LossTotals>(op.totals), squares, *ctx.data<OptimizerState>(op.state),
                    *ctx.data<Cursor>(op.cursor), ctx.data<StepRecord>(op.records));
}

void update_statistics(const UpdateStatistics& op, const Context& ctx) {
  if (ctx.data<UpdateFactors>(op.factors)->skip) return;
  ctx.fill(op.running, [&](std::int64_t i) {
    return updated_statistic(ctx.data(op.running)[i], ctx.data(op.batch)[i], ctx.data(op.momenta)[i]);
  });
}

void update_averages(const UpdateAverages& op, const Context& ctx) {
  ctx.fill(op.averages, [averages = ctx.data(op.averages), values = ctx.data(op.values),
                         rate = ctx.data<UpdateFactors>(op.factors)->ema_rate](std::int64_t i) {
    return updated_statistic(averages[i], values[i], rate);
  });
}

// Each optimizer has a loop of its own, so that the compiler can vectorise it.
void update_segment(const Update& op, const Context& ctx, std::int64_t index) {
  const UpdateFactors factors = *ctx.data<UpdateFactors>(op.factors);
  const Segment segment = ctx.data<Segment>(op.segments)[index];
  const auto segment_of = [&](const Tensor& bucket) {
    return bucket ? ctx.data(bucket) + (segment.offset - op.gradients.offset) : nullptr;
  };
  const float* gradients = segment_of(op.gradients);
  float* weights = segment_of(op.weights);
  float* first = segment_of(op.first_moments);
  float* second = segment_of(op.second_moments);
  const auto apply = [&](auto rule) {
    for (int i = 0; i < segment.size; ++i) weights[i] = rule(i);
  };
  if (factors.kind == OptimizerKind::adamw) {
    apply([&](int i) {
      return updated_by_adamw(factors, segment, weights[i], gradients[i], first[i], second[i]);
    });
  } else if (first != nullptr) {
    apply([&](int i) { return updated_by_sgd(factors, segment, weights[i], gradients[i], first[i]); });
  } else {
    apply([&](int i) {
      float no_velocity = 0;
      return updated_by_sgd(factors, segment, weights[i], gradients[i], no_velocity);
    });
  }
}

void update(const Update& op, const Context& ctx) {
  const int segments = ctx.data<UpdateFactors>(op.factors)->skip ? 0 : op.segments.shape.n;
  ctx.parallel_for(segments, Segment::max_size, [&](std::int64_t index) { update_segment(op, ctx, index); });
  if (op.times) ctx.data<StepTimes>(op.times)->total += now();
}

const Registration update_kernels([] {
  register_kernels(run_loss, run_exchange, sum_squares, begin_update, update_statistics, update_averages,
                   update);
});

}  // namespace
}  // namespace gputrain::nn::cpu
