#include "nn/step/update_builder.hpp"

#include <algorithm>
#include <utility>

#include "nn/graph/layer_ops.hpp"
#include "nn/graph/step_ops.hpp"

namespace gputrain::nn {
namespace {

bool writes_into(const Op& op, const Tensor& range) {
  return std::ranges::any_of(op.access().writes, [&](const Tensor& written) {
    return written.buffer == range.buffer && written.offset + written.size() > range.offset &&
           written.offset < range.offset + range.size();
  });
}

}  // namespace

UpdateBuilder::UpdateBuilder(const Recipe& recipe, StepGraph& step)
    : recipe_(recipe), step_(step), graph_(step.graph), store_(step.store) {
  const int shares = recipe.ranks.shares();
  step.store.lengthen_to_divide_by(graph_, shares);
  const auto add = [&](const Shape& shape, DType type = DType::f32) {
    return graph_.add(shape, type, Lifetime::persistent);
  };
  const Shape own = flat_shape(store_.weights.size() / shares);
  const bool is_adamw = recipe.optimizer.kind == OptimizerKind::adamw;
  if (is_adamw || recipe.optimizer.momentum != 0) step.first_moments = add(own);
  if (is_adamw) step.second_moments = add(own);
  if (std::ranges::any_of(store_.parameters, &Parameter::is_running))
    step.statistic_momenta = add(store_.running_statistics.shape);
  if (recipe.optimizer.ema > 0) {
    step.averaged_weights = add(store_.weights.shape);
    step.averaged_statistics = add(store_.running_statistics.shape);
    if (store_.half_weights) step.averaged_half_weights = add(store_.weights.shape, store_.half_weights.type);
  }
  if (recipe.passes > 1) earlier_statistics_ = add(store_.batch_statistics.shape);
  step.bucket_plan = plan_buckets(store_.parameters, store_.weights.size(), recipe);
  step.segments = graph_.add_records<Segment>(step.bucket_plan.segments.size(), Lifetime::persistent);
  step.records = graph_.add_records<StepRecord>(StepRecord::ring_size, Lifetime::host_visible);
  if (shares > 1) add_gather_program();
}

void UpdateBuilder::add_gather_program() {
  Program ops;
  for (const auto& [weights, half] : {std::pair(store_.weights, store_.half_weights),
                                      {step_.averaged_weights, step_.averaged_half_weights}}) {
    for (const Bucket& bucket : step_.bucket_plan.buckets) {
      if (weights) ops.emplace_back(Exchange{ExchangeKind::all_gather, bucket.whole.of(weights)});
      if (half) ops.emplace_back(Convert{bucket.whole.of(weights), bucket.whole.of(half)});
    }
  }
  step_.gather = graph_.add_program(std::move(ops));
}

void UpdateBuilder::insert_gather(Program& ops) {
  if (!step_.gather) return;
  Program gather = store_.half_weights ? gather_weights_read_in_f32() : Program{};
  const Tensor& weights = store_.half_weights ? store_.half_weights : store_.weights;
  const std::vector<Bucket>& buckets = step_.bucket_plan.buckets;
  for (auto bucket = buckets.rbegin(); bucket != buckets.rend(); ++bucket)
    gather.emplace_back(Exchange{ExchangeKind::all_gather, bucket->whole.of(weights), step_.times});
  // The first op loads the batch, and starts the step's clock.
  ops.insert(ops.begin() + 1, gather.begin(), gather.end());
}

// Products read their weights in 16 bits, but norms read theirs unrounded. Those are few, so they travel
// together in one sum, to which each rank gives its own values and zeros for the rest.
Program UpdateBuilder::gather_weights_read_in_f32() {
  std::vector<FlatRange> runs;
  std::int64_t length = 0;
  for (const Parameter& parameter : store_.parameters) {
    if (!parameter.is_trainable() || !parameter.is_read_in_f32) continue;
    const auto size = round_up<std::int64_t>(parameter.shape.size(), parameter_alignment);
    const std::int64_t begin = parameter.value.offset;
    if (runs.empty() || runs.back().end != begin) runs.push_back({begin, begin});
    runs.back().end += size;
    length += size;
  }
  if (runs.empty()) return {};
  const Tensor packed = graph_.add(flat_shape(length), DType::f32);
  Program pack{Clear{packed}};
  Program unpack{Exchange{ExchangeKind::all_reduce, packed, step_.times}};
  std::int64_t start = 0;
  for (const FlatRange& run : runs) {
    for (const Piece& piece : step_.bucket_plan.pieces_of(run.begin, run.size())) {
      const Shape shape = flat_shape(piece.size);
      // An emulation must keep all weights, since a GPU multiplies zeros faster than other values.
      if (piece.is_own || recipe_.ranks.is_emulated)
        pack.emplace_back(Convert{store_.weights.slice(piece.offset, shape),
                                  packed.slice(start + piece.offset - run.begin, shape)});
    }
    unpack.emplace_back(Convert{packed.slice(start, flat_shape(run.size())), run.of(store_.weights)});
    start += run.size();
  }
  append(pack, unpack);
  return pack;
}

void UpdateBuilder::append_statistics_sum(Program& ops) const {
  ops.emplace_back(Add{earlier_statistics_, store_.batch_statistics, earlier_statistics_});
}

// Sums the batch's statistics, and then each bucket of gradients, over the ranks. Each sum starts as soon as
// its values are complete, but never out of order, since all ranks must run their collectives in one order.
void UpdateBuilder::insert_exchange(Program& ops) {
  std::ptrdiff_t position = 0;
  const auto insert_after_writers = [&](const Tensor& values, const Program& more) {
    const auto last_writer =
        std::find_if(ops.rbegin(), ops.rend(), [&](const Op& op) { return writes_into(op, values); });
    position = std::max(position, ops.rend() - last_writer);
    ops.insert(ops.begin() + position, more.begin(), more.end());
    position += std::ssize(more);
  };
  const Tensor& statistics = store_.batch_statistics;
  if (earlier_statistics_)
    insert_after_writers(statistics,
                         {Add{statistics, earlier_statistics_, statistics}, Clear{earlier_statistics_}});
  if (recipe_.ranks.count() == 1) return;
  insert_after_writers(statistics, {Exchange{ExchangeKind::all_reduce, statistics, step_.times}});

  const ExchangeKind kind = step_.gather ? ExchangeKind::reduce_scatter : ExchangeKind::all_reduce;
  for (const Bucket& bucket : step_.bucket_plan.buckets) {
    const Tensor gradients = bucket.whole.of(store_.gradients);
    Tensor sent = gradients;
    if (recipe_.ranks.gradient_type != DType::f32) {
      sent = graph_.add(gradients.shape, recipe_.ranks.gradient_type);
      insert_after_writers(gradients, {Convert{gradients, sent}});
      const Tensor own = bucket.own.of(store_.gradients);
      widening_.emplace_back(Convert{sent.slice(own.offset - gradients.offset, own.shape), own});
    }
    insert_after_writers(gradients, {Exchange{kind, sent, step_.times, bucket.is_last()}});
  }
}

// Returns the parts of the sum of the squared gradients.
Tensor UpdateBuilder::append_gradient_norm(Program& ops) {
  // With shares, every rank needs the same number of parts. This many suffice for the segments of any.
  const BucketPlan& plan = step_.bucket_plan;
  const std::int64_t segments = store_.weights.size() / plan.shares / Segment::max_size +
                                std::ssize(store_.parameters) + 2 * std::ssize(plan.buckets);
  const Tensor squares = graph_.add(
      vector_shape(static_cast<int>(ceil_div<std::int64_t>(segments, SumSquares::segments_per_sum))),
      DType::f32);
  ops.emplace_back(SumSquares{store_.gradients, step_.segments, squares});
  if (step_.gather) ops.emplace_back(Exchange{ExchangeKind::all_reduce, squares, step_.times});
  return squares;
}

void UpdateBuilder::append_update(Program& ops) {
  // Until here the 16-bit gradients stay alive, so no op of the backward pass waits to reuse their memory.
  append(ops, std::exchange(widening_, {}));
  const UpdateRule rule{recipe_.optimizer, recipe_.schedule, recipe_.compute_type == DType::f16};
  const Tensor squares = rule.needs_gradient_norm() ? append_gradient_norm(ops) : Tensor{};
  // The factors are persistent, since sharing the arena would make the update wait for unrelated ops.
  const Tensor factors = graph_.add_records<UpdateFactors>(1, Lifetime::persistent);
  ops.emplace_back(BeginUpdate{step_.loss_totals(), squares, step_.optimizer_state, step_.train.cursor,
                               step_.records, factors, rule});
  if (step_.statistic_momenta)
    ops.emplace_back(UpdateStatistics{step_.statistic_momenta, factors, store_.batch_statistics,
                                      store_.running_statistics});
  if (step_.averaged_weights)
    ops.emplace_back(UpdateAverages{factors, store_.running_statistics, step_.averaged_statistics});
  for (const Bucket& bucket : step_.bucket_plan.buckets) {
    const FlatRange& own = bucket.own;
    const Tensor segments = step_.segments.slice(std::int64_t{sizeof(Segment)} * bucket.segments.begin,
                                                 step_.segments.shape.with_rows(bucket.segments.size()));
    ops.emplace_back(Update{segments, factors, own.of(store_.gradients), own.of(store_.weights),
                            bucket.moments.of(step_.first_moments), bucket.moments.of(step_.second_moments),
                            own.of(store_.half_weights), bucket.is_last() ? step_.times : Tensor{},
                            bucket.is_last() ? store_.weights : Tensor{}});
    if (step_.averaged_weights)
      ops.emplace_back(UpdateAverages{factors, own.of(store_.weights), own.of(step_.averaged_weights),
                                      own.of(step_.averaged_half_weights)});
  }
}

}  // namespace gputrain::nn
