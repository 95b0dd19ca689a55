// From gradients to new weights.
#include <numeric>

#include "nn/cpu/kernels.hpp"

namespace gputrain::nn::cpu {

void run(const AllReduce& op, const Context& at) {
  const StepTimes::Nanoseconds start = now();
  at.collective->sum(at.of(op.values), op.values.size(), nullptr);
  if (op.times) at.of<StepTimes>(op.times)->exchange += now() - start;
}

void run(const SumSquares& op, const Context& at) {
  at.threads->for_each(op.segments.shape.n, Segment::max_size, [&](std::int64_t index) {
    const Segment segment = at.of<Segment>(op.segments)[index];
    const float* first = at.of(op.gradients) + segment.offset;
    at.of(op.sums)[index] =
        segment.is_statistic
            ? 0
            : static_cast<float>(std::inner_product(first, first + segment.size, first, 0.0));
  });
}

void run(const BeginUpdate& op, const Context& at) {
  const double squares =
      op.squares ? std::accumulate(at.of(op.squares), at.of(op.squares) + op.squares.size(), 0.0) : 0;
  *at.of<UpdateFactors>(op.factors) =
      op.rule.begin(*at.of<LossTotals>(op.totals), squares, *at.of<OptimizerState>(op.state),
                    *at.of<Clock>(op.clock), at.of<StepRecord>(op.records));
}

void run(const Update& op, const Context& at) {
  const int segments = at.of<UpdateFactors>(op.factors)->skip ? 0 : op.segments.shape.n;
  at.threads->for_each(segments, Segment::max_size, [&](std::int64_t index) {
    const UpdateFactors factors = *at.of<UpdateFactors>(op.factors);
    const Segment segment = at.of<Segment>(op.segments)[index];
    const auto part_of = [&](const Tensor& flat) {
      return flat ? at.of(flat) + (segment.offset - flat.offset) : nullptr;
    };
    const float* gradients = part_of(op.gradients);
    float* weights = part_of(op.weights);
    float* first = part_of(op.first_moments);
    float* second = part_of(op.second_moments);
    const auto apply = [&](auto rule) {
      for (int i = 0; i < segment.size; ++i) weights[i] = rule(i);
    };
    if (segment.is_statistic) {
      apply([&](int i) { return updated_statistic(segment, weights[i], gradients[i]); });
    } else if (factors.kind == OptimizerKind::adamw) {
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
  });
  if (op.times) at.of<StepTimes>(op.times)->whole += now();
}

}  // namespace gputrain::nn::cpu
