// What the families of language models share. Their options are the keys of transformers' config.json, with
// its defaults, and their tensors have its names.
#pragma once

#include <fmt/format.h>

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

  static LanguageOptions read(const LayerOptions& options, int usual_vocabulary, bool is_usually_tied) {
    return {options.has("vocab_size") ? std::optional(options.integer("vocab_size", {2, 1e6})) : std::nullopt,
            usual_vocabulary, options.number("initializer_range", {0, 1e3}, 0.02),
            options.flag("tie_word_embeddings", is_usually_tied)};
  }

  // Returns the whole model: `body`, followed by the head that scores each token.
  Layer with_head(const char* kind, int context, std::function<Value(Builder&, const Value&)> body) const {
    LinearOptions head = LinearOptions::normal(std::nullopt, false, deviation);
    head.is_tied = is_tied;
    const auto forward = [body = std::move(body), head, stated = stated_vocabulary](Builder& builder,
                                                                                    const Value& tokens) {
      const int vocabulary = builder.options().output.c;
      if (tokens.is_sequence() && stated.value_or(vocabulary) != vocabulary)
        builder.fail(fmt::format("its vocab_size is {}, and data.classes is {}\nremove data.classes",
                                 stated.value_or(0), vocabulary));
      return builder.apply("lm_head", linear(head), body(builder, tokens));
    };
    return {.kind = kind,
            .forward = forward,
            .tokens = TokenLimits{stated_vocabulary.value_or(usual_vocabulary), context,
                                  stated_vocabulary.has_value()}};
  }
};

}  // namespace gputrain::nn
