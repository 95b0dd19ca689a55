// Runs a language model a token at a time, and draws tokens from its logits.
#pragma once

#include <span>

#include "nn/core/random.hpp"
#include "nn/step/trainer.hpp"

namespace gputrain::nn {

// The programs that generate. They take only the model, its data's layout, the compute type and the savings
// from the recipe.
struct GenerationGraph {
  struct Pass {
    Tensor tokens, positions;  // The host writes these in place.
    int program = 0;
  };

  // `capacity` is the most tokens that a prompt and its continuation may have. Throws ModelError.
  GenerationGraph(const Recipe& recipe, int capacity);

  Graph graph;
  ParameterStore store;
  Pass prefill;  // Only fills the cache, for many tokens of a prompt at once.
  Pass decode;   // Takes one token, and writes `logits`.
  Tensor logits;
};

class Generator {
 public:
  Generator(const Recipe& recipe, int capacity, const BackendFactory& make_backend);

  const Parameters& parameters() const { return built_.store.parameters; }
  void set_weights(const ValueSource& weights, int threads);

  // Returns the logits of the token after `tokens`, of which the first has the position `first`. The
  // positions before that keep the tokens of earlier calls. The next call overwrites the logits.
  std::span<float> logits_after(std::span<const int> tokens, int first);

 private:
  void run(const GenerationGraph::Pass& pass, std::span<const int> tokens, int first);

  GenerationGraph built_;
  std::unique_ptr<Backend> backend_;
};

// The settings have the meanings and the order that they have in transformers.
struct TokenSampler {
  double temperature = 0;  // Zero takes the likeliest token.
  int top_k = 0;           // Zero keeps all tokens.
  double top_p = 1;

  // Overwrites the logits. Returns nothing if one is not finite.
  std::optional<int> draw(std::span<float> logits, RandomKey key) const;
};

}  // namespace gputrain::nn
