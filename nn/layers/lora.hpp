// Low-rank adapters. An adapted linear layer computes x W' + scale (dropout(x) A') B', and only A and B
// train.
#pragma once

#include "nn/layers/layers.hpp"

namespace gputrain::nn {

// An adapter's tensors have the name of their layer, followed by one of these, as in PEFT.
constexpr const char* lora_a_suffix = ".lora_A.weight";
constexpr const char* lora_b_suffix = ".lora_B.weight";
constexpr const char* token_rows_suffix = ".token_adapter.trainable_tokens_delta";

inline bool is_adapter(const Parameter& parameter) {
  return parameter.name.ends_with(lora_a_suffix) || parameter.name.ends_with(lora_b_suffix) ||
         parameter.name.ends_with(token_rows_suffix);
}

// An adapter's own rows for some tokens, and the parameter of the base whose rows they replace.
struct TokenRows {
  Parameter rows, table;
  std::vector<int> tokens;
};
// Returns those of the embedding, and then those of the head if it has its own.
std::vector<TokenRows> find_token_rows(const Parameters& parameters, const Lora& lora);

// Declares the current layer's rows for these tokens, of which `table` has the frozen ones.
Tensor declare_token_rows(Builder& builder, const std::vector<int>& tokens, const Tensor& table);

// Returns the model with its own parameters as a frozen base, and with an adapter on each target.
Layer with_lora(Layer model, const Lora& lora);

// Returns what the adapters add to the joined outputs of these linear layers, or nothing if none is a target.
std::optional<Value> apply_adapters(Builder& builder, const Value& input,
                                    const std::vector<Projection>& parts);

}  // namespace gputrain::nn
