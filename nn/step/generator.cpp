#include "nn/step/generator.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "nn/graph/layer_ops.hpp"
#include "nn/graph/step_ops.hpp"
#include "nn/graph/token_row_ops.hpp"

namespace gputrain::nn {

GenerationGraph::GenerationGraph(const Recipe& recipe, int capacity)
    : store(graph, recipe.compute_type, {}, true),
      logits(graph.add(vector_shape(recipe.data.output.c), DType::f32, Lifetime::persistent)) {
  KeyValueCache cache{recipe.data.input.w, capacity};
  for (Pass* pass : {&prefill, &decode}) {
    // A CPU takes as long for a token that only fills the pass as for a real one.
    const int length = pass == &decode ? 1 : recipe.is_for_gpu ? 128 : 32;
    pass->tokens = graph.add({1, 1, length, 1}, DType::i32, Lifetime::persistent);
    cache.positions = pass->positions = graph.add(pass->tokens.shape, DType::i32, Lifetime::persistent);
    Forward forward = trace(graph, store, recipe.model, pass->tokens,
                            {.training = false, .output = {1, 1, length, logits.shape.c}, .cache = &cache});
    if (std::ranges::count(forward.ops, "group_norm", &Op::name) > 0)
      throw ModelError("",
                       "its group_norm sees later tokens, so it cannot generate\ntrain it with layer_norm");
    if (pass == &decode) forward.ops.emplace_back(Convert{forward.output, logits});
    // Nothing reads the logits of a prompt's earlier tokens.
    if (pass == &prefill && forward.ops.back().is<SetLogits>()) forward.ops.pop_back();
    if (pass == &prefill && forward.ops.back().is<Linear>()) forward.ops.pop_back();
    pass->program = graph.add_program(std::move(forward.ops));
  }
}

Generator::Generator(const Recipe& recipe, int capacity, const BackendFactory& make_backend)
    : built_(recipe, capacity),
      backend_(make_backend(built_.graph)),
      loading_threads_(recipe.loading_threads) {}

void Generator::set_weights(const ValueSource& weights) {
  WeightUploader uploader(*backend_, loading_threads_);
  for (const Parameter& parameter : parameters()) uploader.add(parameter, weights);
  uploader.finish();
}

std::vector<float> Generator::logits_after(std::span<const int> tokens, int first) {
  while (tokens.size() > 1) {
    const int count = std::min(built_.prefill.tokens.shape.w, static_cast<int>(tokens.size()) - 1);
    run(built_.prefill, tokens.first(count), first);
    tokens = tokens.subspan(count);
    first += count;
  }
  run(built_.decode, tokens, first);
  return backend_->read_as<float>(built_.logits);
}

void Generator::run(const GenerationGraph::Pass& pass, std::span<const int> tokens, int first) {
  std::vector<int> values(pass.tokens.size(), -1);
  std::ranges::copy(tokens, values.begin());
  backend_->write(pass.tokens, values.data());
  std::iota(values.begin(), values.begin() + std::ssize(tokens), first);
  backend_->write(pass.positions, values.data());
  backend_->run(pass.program);
}

int TokenSampler::draw(std::span<const float> logits, RandomKey key) const {
  const auto likeliest = std::ranges::max_element(logits);
  if (temperature == 0) return static_cast<int>(likeliest - logits.begin());
  std::vector<int> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  const auto rank_of = [&](int token) { return std::pair(-logits[token], token); };
  if (top_k > 0 && top_k < std::ssize(tokens)) {
    std::ranges::nth_element(tokens, tokens.begin() + top_k, {}, rank_of);
    tokens.resize(top_k);
  }
  if (top_p < 1) std::ranges::sort(tokens, {}, rank_of);
  std::vector<double> sums(tokens.size());
  std::transform_inclusive_scan(tokens.begin(), tokens.end(), sums.begin(), std::plus{}, [&](int token) {
    return std::exp((logits[token] - *likeliest) / temperature);
  });
  const double kept = *std::ranges::lower_bound(sums, top_p * sums.back());
  return tokens[std::ranges::upper_bound(sums, key.uniform() * kept) - sums.begin()];
}

}  // namespace gputrain::nn
