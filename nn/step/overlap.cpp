#include "nn/step/overlap.hpp"

#include <numeric>

#include "nn/graph/layer_ops.hpp"

namespace gputrain::nn {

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

}  // namespace gputrain::nn
