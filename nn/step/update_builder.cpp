#include "nn/step/update_builder.hpp"

#include <algorithm>
#include <deque>
#include <tuple>
#include <utility>

#include "nn/graph/layer_ops.hpp"
#include "nn/graph/step_ops.hpp"
#include "nn/step/overlap.hpp"

namespace gputrain::nn {
namespace {

// Inserts ops into a program, each time behind those that it has inserted before.
class OrderedInserter {
 public:
  explicit OrderedInserter(Program& ops) : ops_(ops) {}

  void insert_after_writers(const Tensor& values, const Program& more) {
    const auto last_writer =
        std::find_if(ops_.rbegin(), ops_.rend(), [&](const Op& op) { return writes_into(op, values); });
    position_ = std::max(position_, ops_.rend() - last_writer);
    // A layer norm's gradient is fused with the sum that follows it only if nothing comes between them.
    if (position_ > 0 && position_ < std::ssize(ops_) && ops_[position_ - 1].is<LayerNormGrad>() &&
        ops_[position_].is<Add>())
      ++position_;
    ops_.insert(ops_.begin() + position_, more.begin(), more.end());
    position_ += std::ssize(more);
  }

 private:
  Program& ops_;
  std::ptrdiff_t position_ = 0;
};

// The arena holds leftovers where no op writes, such as in the padding after a parameter.
Program clear_unwritten(const Program& ops, const Tensor& page) {
  std::vector<std::pair<std::int64_t, std::int64_t>> written{{page.size(), page.size()}};
  for (const Op& op : ops) {
    for (const Tensor& part : op.access().writes) {
      if (part.buffer == page.buffer) written.emplace_back(part.offset, part.offset + part.size());
    }
  }
  std::ranges::sort(written);
  Program clears;
  std::int64_t covered = 0;
  for (const auto& [begin, end] : written) {
    if (begin > covered)
      clears.emplace_back(Clear{page.slice(covered, vector_shape(static_cast<int>(begin - covered)))});
    covered = std::max(covered, end);
  }
  return clears;
}

}  // namespace

UpdateBuilder::UpdateBuilder(const Recipe& recipe, StepGraph& step)
    : recipe_(recipe), step_(step), graph_(step.graph), store_(step.store) {
  const int shares = recipe.shares();
  step.store.lengthen_to_divide_by(graph_, shares);
  const auto add = [&](const Shape& shape, Lifetime lifetime = Lifetime::persistent) {
    return graph_.add(shape, DType::f32, lifetime);
  };
  const Shape own = flat_shape(store_.length() / shares);
  const bool is_adamw = recipe.optimizer.kind == OptimizerKind::adamw;
  if (is_adamw || recipe.optimizer.momentum != 0) step.first_moments = add(own, lifetime_of_state());
  if (is_adamw) step.second_moments = add(own, lifetime_of_state());
  if (std::ranges::any_of(store_.parameters, &Parameter::is_running))
    step.statistic_momenta = add(store_.running_statistics.shape);
  if (recipe.passes > 1) earlier_statistics_ = add(store_.batch_statistics.shape);
  step.bucket_plan = plan_buckets(store_, recipe);
  if (!store_.pages.empty()) add_shares_of_pages();
  if (recipe.optimizer.ema > 0) add_averages();
  step.segments = graph_.add_records<Segment>(step.bucket_plan.segments.size(), Lifetime::persistent);
  step.records = graph_.add_records<StepRecord>(StepRecord::ring_size, Lifetime::host_visible);
  if (shares > 1) add_gather_program();
}

void UpdateBuilder::add_shares_of_pages() {
  const std::int64_t unpaged = store_.weights.size();
  const Shape all = flat_shape((store_.length() - unpaged) / recipe_.shares());
  step_.paged_weights = graph_.add(all, DType::f32, lifetime_of_state());
  const Tensor halves =
      store_.half_weights ? graph_.add(all, recipe_.compute_type, Lifetime::persistent) : Tensor{};
  step_.store.gradients.shape.n += all.n;
  graph_.buffers[store_.gradients.buffer].bytes = store_.gradients.bytes();
  for (const Bucket& bucket : std::span(step_.bucket_plan.buckets).first(store_.pages.size())) {
    const FlatBuffers& page = store_.pages[bucket.page.value()];
    const FlatRange range{bucket.own.begin - unpaged, bucket.own.end - unpaged};
    graph_.buffers[page.weights.buffer].share = range.of(step_.paged_weights);
    graph_.buffers[page.gradients.buffer].share = bucket.own.of(store_.gradients);
    if (halves) graph_.buffers[page.half_weights.buffer].share = range.of(halves);
  }
}

void UpdateBuilder::add_averages() {
  const std::function<void(const Tensor&)> add_for = [&](const Tensor& values) {
    if (!values || step_.averages.contains(values.buffer)) return;
    Buffer average = graph_.buffers[values.buffer];
    add_for(average.share);
    average.share = step_.averaged(average.share);
    step_.averages[values.buffer] = static_cast<int>(graph_.buffers.size());
    graph_.buffers.push_back(average);
  };
  for (const Tensor& values : {store_.weights, store_.half_weights, store_.running_statistics})
    add_for(values);
  for (const FlatBuffers& page : store_.pages) {
    add_for(page.weights);
    add_for(page.half_weights);
  }
}

Tensor UpdateBuilder::own_part(const Bucket& bucket, Tensor FlatBuffers::*buffer) const {
  if (!bucket.page) return bucket.own.of(store_.*buffer);
  const Tensor& page = store_.pages[*bucket.page].*buffer;
  return page ? graph_.buffers[page.buffer].share : page;
}

void UpdateBuilder::add_gather_program() {
  Program ops;
  const auto gather = [&](const Tensor& weights, const Tensor& half) {
    for (const Bucket& bucket : unpaged_buckets()) {
      ops.emplace_back(Exchange{ExchangeKind::all_gather, bucket.whole.of(weights)});
      if (half) ops.emplace_back(Convert{bucket.whole.of(weights), bucket.whole.of(half)});
    }
  };
  gather(store_.weights, store_.half_weights);
  if (!step_.averages.empty()) gather(step_.averaged(store_.weights), step_.averaged(store_.half_weights));
  step_.gather = graph_.add_program(std::move(ops));
}

void UpdateBuilder::insert_gather(Program& ops) {
  if (!step_.gather) return;
  Program gather = store_.half_weights ? gather_weights_read_in_f32() : Program{};
  const Tensor& weights = store_.half_weights ? store_.half_weights : store_.weights;
  const std::span<const Bucket> buckets = unpaged_buckets();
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
    if (!parameter.is_trainable() || !parameter.is_read_in_f32 || graph_.is_paged(parameter.value)) continue;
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
    for (const Piece& piece : step_.bucket_plan.pieces_of(run.of(store_.weights), store_.weights)) {
      const Shape shape = flat_shape(piece.size);
      // An emulation must keep all weights, since a GPU multiplies zeros faster than other values.
      if (piece.stored || recipe_.ranks.is_emulated)
        pack.emplace_back(Convert{store_.weights.slice(run.begin + piece.first, shape),
                                  packed.slice(start + piece.first, shape)});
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

// A page's gradient is added to its share only after later pages of twice its size are complete. Until then
// it keeps its place in the arena, so that the backward pass does not wait for the exchange to free that.
void UpdateBuilder::insert_page_sums(Program& ops, bool is_first_pass) {
  struct Pending {
    Program ops;
    std::int64_t due = 0;
  };
  std::deque<Pending> pending;
  std::int64_t completed = 0;
  OrderedInserter inserter(ops);
  const int shares = recipe_.shares();
  for (auto page = store_.pages.rbegin(); page != store_.pages.rend(); ++page) {
    const Tensor& whole = page->gradients;
    const Tensor share = graph_.buffers[whole.buffer].share;
    Program sum = clear_unwritten(ops, whole);
    Tensor sent = whole;
    if (shares > 1 && recipe_.ranks.gradient_type != DType::f32) {
      sent = graph_.add(whole.shape, recipe_.ranks.gradient_type);
      sum.emplace_back(Convert{whole, sent});
    }
    if (shares > 1) sum.emplace_back(Exchange{ExchangeKind::reduce_scatter, sent});
    Tensor own = sent.slice(step_.bucket_plan.own_share * share.size(), share.shape);
    Program keep;
    if (!is_first_pass && own.type != DType::f32) {
      const Tensor wide = graph_.add_like(share);
      keep.emplace_back(Convert{std::exchange(own, wide), wide});
    }
    keep.push_back(is_first_pass ? Op(Convert{own, share}) : Op(Add{share, own, share}));
    completed += whole.size();
    pending.push_back({keep, completed + (shares > 1 ? 2 * whole.size() : 0)});
    for (; !pending.empty() && (pending.front().due <= completed || page + 1 == store_.pages.rend());
         pending.pop_front())
      append(sum, pending.front().ops);
    inserter.insert_after_writers(whole, sum);
  }
}

// Sums the batch's statistics, and then each bucket of gradients, over the ranks. Each sum starts as soon as
// its values are complete, but never out of order, since all ranks must run their collectives in one order.
void UpdateBuilder::insert_exchange(Program& ops) {
  insert_page_sums(ops, recipe_.passes == 1);
  OrderedInserter inserter(ops);
  const Tensor& statistics = store_.batch_statistics;
  if (earlier_statistics_)
    inserter.insert_after_writers(
        statistics, {Add{statistics, earlier_statistics_, statistics}, Clear{earlier_statistics_}});
  if (recipe_.ranks.count() == 1) return;
  inserter.insert_after_writers(statistics, {Exchange{ExchangeKind::all_reduce, statistics, step_.times}});

  const ExchangeKind kind = step_.gather ? ExchangeKind::reduce_scatter : ExchangeKind::all_reduce;
  const std::optional<RowExchange> rows = take_row_exchange(ops, recipe_, step_);
  std::vector<Bucket> buckets = step_.bucket_plan.buckets;
  if (rows && rows->needs_sum) buckets.insert(buckets.begin(), buckets.back());
  if (rows) buckets.pop_back();
  for (const Bucket& bucket : buckets) {
    const Tensor gradients = bucket.whole.of(store_.gradients);
    // A divided page has been summed already, and the later buckets only have to come after it.
    inserter.insert_after_writers(gradients, {});
    if (bucket.page && step_.gather) continue;
    Tensor sent = gradients;
    if (recipe_.ranks.gradient_type != DType::f32) {
      sent = graph_.add(gradients.shape, recipe_.ranks.gradient_type);
      inserter.insert_after_writers(gradients, {Convert{gradients, sent}});
      const Tensor own = bucket.own.of(store_.gradients);
      before_update_.emplace_back(Convert{sent.slice(own.offset - gradients.offset, own.shape), own});
    }
    inserter.insert_after_writers(gradients, {Exchange{kind, sent, step_.times, bucket.is_last() && !rows}});
  }
  if (!rows) return;
  append(ops, rows->gather);
  before_update_.push_back(rows->add);
}

// Returns the parts of the sum of the squared gradients.
Tensor UpdateBuilder::append_gradient_norm(Program& ops) {
  // With shares, every rank needs the same number of parts. This many suffice for the segments of any.
  const BucketPlan& plan = step_.bucket_plan;
  const std::int64_t segments = store_.length() / plan.shares / Segment::max_size +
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
  append(ops, std::exchange(before_update_, {}));
  const UpdateRule rule{recipe_.optimizer, recipe_.schedule, recipe_.compute_type == DType::f16};
  const Tensor squares = rule.needs_gradient_norm() ? append_gradient_norm(ops) : Tensor{};
  // The factors are persistent, since sharing the arena would make the update wait for unrelated ops.
  const Tensor factors = graph_.add_records<UpdateFactors>(1, Lifetime::persistent);
  ops.emplace_back(BeginUpdate{step_.loss_totals(), squares, step_.optimizer_state, step_.train.cursor,
                               step_.records, factors, rule});
  if (step_.statistic_momenta)
    ops.emplace_back(UpdateStatistics{step_.statistic_momenta, factors, store_.batch_statistics,
                                      store_.running_statistics});
  const auto average = [&](const Tensor& values, const Tensor& half) {
    if (!step_.averages.empty())
      ops.emplace_back(UpdateAverages{factors, values, step_.averaged(values), step_.averaged(half)});
  };
  average(store_.running_statistics, {});
  for (const Bucket& bucket : step_.bucket_plan.buckets) {
    const Tensor segments = step_.segments.slice(std::int64_t{sizeof(Segment)} * bucket.segments.begin,
                                                 step_.segments.shape.with_rows(bucket.segments.size()));
    Update update{segments,
                  factors,
                  bucket.own.of(store_.gradients),
                  own_part(bucket, &FlatBuffers::weights),
                  bucket.moments.of(step_.first_moments),
                  bucket.moments.of(step_.second_moments),
                  own_part(bucket, &FlatBuffers::half_weights)};
    if (bucket.is_last())
      std::tie(update.times, update.all_weights, update.all_paged_weights) =
          std::tie(step_.times, store_.weights, step_.paged_weights);
    ops.emplace_back(update);
    average(update.weights, update.half_weights);
  }
}

}  // namespace gputrain::nn
