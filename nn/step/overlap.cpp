#include "nn/step/overlap.hpp"

#include <algorithm>
#include <numeric>

#include "nn/graph/layer_ops.hpp"
#include "nn/graph/step_ops.hpp"

namespace gputrain::nn {
namespace {

// Each rank gets room for `rows`. Zeros fill what it does not use, and add nothing to the gradient.
Tensor append_gather(Program& ops, Graph& graph, const Tensor& own, int rows, const Ranks& ranks,
                     const Tensor& times) {
  const Tensor all = graph.add(own.shape.with_rows(rows * ranks.count()), own.type);
  for (int rank = 0; rank < ranks.count(); ++rank) {
    if (rank != ranks.rank && !ranks.is_emulated) continue;
    const Tensor part = all.slice(rank * all.size() / ranks.count(), own.shape);
    if (own.shape.n < rows) ops.emplace_back(Clear{part.reshaped(own.shape.with_rows(rows))});
    ops.emplace_back(Copy{own, part});
  }
  ops.emplace_back(Exchange{ExchangeKind::all_gather, all, times, static_cast<bool>(times)});
  return all;
}

}  // namespace

bool hides_exchange(const Recipe& recipe, DType type) {
  // An H100 reaches about this rate in large products, and half of it in convolutions.
  constexpr double flops_per_s = 5e14;
  // The rest of the backward pass is too late to hide anything, and a millisecond is not worth any rounding.
  constexpr double usable_part = 0.75;
  constexpr double negligible_s = 1e-3;

  Graph graph;
  ParameterStore store(graph, DType::f32, recipe.frozen);
  const Tensor sample = graph.add(recipe.data.input, recipe.data.has_tokens() ? DType::i32 : DType::f32);
  double flops = 0;  // For the gradients of both the inputs and the weights.
  const auto count = [&](const auto* product, double slowdown) {
    if (product != nullptr)
      flops += 4 * slowdown * static_cast<double>(product->y.shape.pixels()) *
               static_cast<double>(product->weight.size());
  };
  for (const Op& op :
       trace(graph, store, recipe.model, sample, {.training = false, .output = recipe.data.output}).ops) {
    count(op.get_if<Linear>(), 1);
    count(op.get_if<Conv>(), 2);
  }
  const Ranks& ranks = recipe.ranks;
  const double rows =
      std::accumulate(ranks.batches.begin(), ranks.batches.end(), 0.0) / ranks.count() / recipe.passes;
  const ExchangeKind kind = recipe.shares() > 1 ? ExchangeKind::reduce_scatter : ExchangeKind::all_reduce;
  const double seconds = Link{ranks.count(), ranks.gb_per_s}.seconds_per_byte(kind) *
                         static_cast<double>(store.gradients.size() * size_of(type));
  return seconds <= std::max(usable_part * rows * flops / flops_per_s, negligible_s);
}

std::optional<RowExchange> take_row_exchange(Program& ops, const Recipe& recipe, StepGraph& step) {
  const Tensor bucket = step.bucket_plan.buckets.back().whole.of(step.store.gradients);
  const auto writes_bucket = [&](const Op& op) { return writes_into(op, bucket); };
  const auto last = std::find_if(ops.rbegin(), ops.rend(), writes_bucket);
  if (last == ops.rend() || last->name() != "embedding_grad") return std::nullopt;
  CustomOp lookup = last->get<CustomOp>();
  const Tensor table = lookup["dtable"];
  if (table.offset != 0 ||
      bucket.size() > round_up<std::int64_t>(table.shape.with_rows(with_spare_rows(table.shape.n)).size(),
                                             parameter_alignment))
    return std::nullopt;

  const Ranks& ranks = recipe.ranks;
  const int rows = split_evenly(std::ranges::max(ranks.batches), recipe.passes, recipe.passes - 1).size();
  const std::size_t row_bytes = lookup["dy"].bytes() / lookup["dy"].shape.n * rows * ranks.count();
  const std::size_t table_bytes =
      bucket.size() * size_of(ranks.gradient_type) * (recipe.shares() > 1 ? 1 : 2);
  const auto earlier = std::find_if(last + 1, ops.rend(), writes_bucket);
  const bool needs_sum = earlier == ops.rend() || !earlier->is<Clear>();
  // On a link that is busy throughout the backward pass, the rows would only add to the sum's bytes.
  if (2 * row_bytes > table_bytes || (needs_sum && !hides_exchange(recipe, ranks.gradient_type)))
    return std::nullopt;

  ops.erase(last.base() - 1);
  Program gather;
  lookup.inputs["dy"] = append_gather(gather, step.graph, lookup["dy"], rows, ranks, step.times);
  lookup.inputs["indices"] = append_gather(gather, step.graph, lookup["indices"], rows, ranks, {});
  return {{gather, lookup, needs_sum}};
}

}  // namespace gputrain::nn
