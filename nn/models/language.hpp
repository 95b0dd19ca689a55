// What the families of language models share. Their options are the keys of transformers' config.json, with
// its defaults, and their tensors have its names.
#pragma once

#include "nn/layers/sequence_layers.hpp"
#include "nn/models/builtin.hpp"

namespace gputrain::nn {

// The options that all families have.
struct LanguageOptions {
  // If the options state no vocabulary, the data may choose another than the family's own.
  std::optional<int> stated_vocabulary;
  int usual_vocabulary = 0;
  float deviation = 0;
  bool is_tied = false;

  static LanguageOptions read(const LayerOptions& options, int usual_vocabulary, bool is_usually_tied);

  // Returns the whole model: `body`, followed by the head that scores each token.
  Layer with_head(const char* kind, int context, std::function<Value(Builder&, const Value&)> body) const;
};

}  // namespace gputrain::nn
