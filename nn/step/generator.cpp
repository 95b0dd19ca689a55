#include "nn/step/generator.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "nn/core/logits.hpp"
#include "nn/graph/step_ops.hpp"
#include "nn/passes/join_pointwise.hpp"
#include "nn/passes/pad_channels.hpp"
#include "nn/passes/simplify.hpp"
#include "nn/step/pages.hpp"

namespace gputrain::nn {

GenerationGraph::GenerationGraph(const Recipe& recipe, int capacity)
    : store(graph, recipe.compute_type, {}, true),
      logits(graph.add(vector_shape(recipe.data.output.c), DType::f32, Lifetime::host_visible)) {
  KeyValueCache cache{recipe.data.input.w, capacity};
  for (Pass* pass : {&prefill, &decode}) {
    // A CPU takes as long for a token that only fills the pass as for a real one.
    const int length = pass == &decode ? 1 : recipe.is_for_gpu ? 128 : 32;
    pass->tokens = graph.add({1, 1, length, 1}, DType::i32, Lifetime::host_visible);
    pass->positions = graph.add(pass->tokens.shape, DType::i32, Lifetime::host_visible);
    const Tensor tokens = graph.add_like(pass->tokens);
    cache.positions = graph.add_like(pass->positions);
    Forward forward = trace(graph, store, recipe.model, tokens,
                            {.training = false, .output = {1, 1, length, logits.shape.c}, .cache = &cache});
    if (std::ranges::count(forward.ops, "group_norm", &Op::name) > 0)
      throw ModelError("",
                       "its group_norm sees later tokens, so it cannot generate\ntrain it with layer_norm");
    if (recipe.is_for_gpu) {
      join_pointwise(forward);
      pad_channels(graph, store.parameters, forward, min_size_to_pad);
    }
    Program ops{Copy{pass->tokens, tokens}, Copy{pass->positions, cache.positions}};
    append(ops, forward.ops);
    // Nothing reads the logits of a prompt's earlier tokens.
    const Tensor converted = graph.add_like(logits);
    if (pass == &decode) append(ops, {Convert{forward.output, converted}, Copy{converted, logits}});
    remove_dead_ops(graph, ops);
    pass->program = graph.add_program(std::move(ops));
  }
  finish_pages(graph, store.parameters, recipe);
}

Generator::Generator(const Recipe& recipe, int capacity, const BackendFactory& make_backend)
    : built_(recipe, capacity), backend_(make_backend(built_.graph)) {}

void Generator::set_weights(const ValueSource& weights, int threads) {
  WeightUploader uploader(built_.graph, *backend_, threads);
  for (const Parameter& parameter : parameters()) uploader.add(parameter, weights);
  uploader.finish();
}

std::span<float> Generator::logits_after(std::span<const int> tokens, int first) {
  while (tokens.size() > 1) {
    const int count = std::min(built_.prefill.tokens.shape.w, static_cast<int>(tokens.size()) - 1);
    run(built_.prefill, tokens.first(count), first);
    tokens = tokens.subspan(count);
    first += count;
  }
  run(built_.decode, tokens, first);
  return {static_cast<float*>(backend_->address(built_.logits)),
          static_cast<std::size_t>(built_.logits.size())};
}

void Generator::run(const GenerationGraph::Pass& pass, std::span<const int> tokens, int first) {
  const auto cleared = [&](const Tensor& tensor) {
    auto* values = static_cast<int*>(backend_->address(tensor));
    std::fill_n(values, tensor.size(), -1);
    return values;
  };
  std::ranges::copy(tokens, cleared(pass.tokens));
  int* positions = cleared(pass.positions);
  std::iota(positions, positions + tokens.size(), first);
  backend_->run(pass.program);
  backend_->finish();
}

// On a GPU a token takes about a millisecond, so every pass over a large vocabulary counts.
std::optional<int> TokenSampler::draw(std::span<float> logits, RandomKey key) const {
  const auto count = static_cast<int>(logits.size());
  if (!are_finite(logits)) return std::nullopt;
  const int likeliest = index_of_largest(logits);
  if (temperature == 0) return likeliest;

  const auto is_likelier = [&](int a, int b) { return std::pair(-logits[a], a) < std::pair(-logits[b], b); };
  std::vector<int> tokens(count);
  std::iota(tokens.begin(), tokens.end(), 0);
  // The top k are chosen by their logits, since at a high temperature their weights round to the same value.
  const bool keeps_top_k = top_k > 0 && top_k < count;
  if (keeps_top_k) {
    std::ranges::partial_sort(tokens, tokens.begin() + top_k, is_likelier);
    tokens.resize(top_k);
  }
  const std::span<float> weights = logits;
  double total =
      replace_by_exp(weights, logits[likeliest], static_cast<float>(std::min(1 / temperature, 1e30)));
  if (!keeps_top_k && top_p < 1) {
    // Even all tokens below this weight together are less than what top_p leaves out.
    std::erase_if(tokens, [&, least = (1 - top_p) * total / count](int token) {
      return weights[token] < least && token != likeliest;
    });
    std::ranges::sort(tokens, is_likelier);
  }
  std::vector<double> sums(tokens.size());
  std::transform_inclusive_scan(tokens.begin(), tokens.end(), sums.begin(), std::plus{},
                                [&](int token) { return double{weights[token]}; });
  if (top_p == 1 || keeps_top_k) total = sums.back();
  const double kept = *std::ranges::lower_bound(sums, std::min(top_p * total, sums.back()));
  return tokens[std::ranges::upper_bound(sums, key.uniform() * kept) - sums.begin()];
}

}  // namespace gputrain::nn
