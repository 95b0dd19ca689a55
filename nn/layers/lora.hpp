// Low-rank adapters. An adapted linear layer computes x W' + scale (dropout(x) A') B', and only A and B
// train.
#pragma once

#include "nn/layers/layers.hpp"

namespace gputrain::nn {

// An adapter's tensors have the name of their layer, followed by one of these, as in PEFT.
constexpr const char* lora_a_suffix = ".lora_A.weight";
constexpr const char* lora_b_suffix = ".lora_B.weight";

inline bool is_adapter(const Parameter& parameter) {
  return parameter.name.ends_with(lora_a_suffix) || parameter.name.ends_with(lora_b_suffix);
}

// Returns the model with its own parameters as a frozen base, and with an adapter on each target.
Layer with_lora(Layer model, const Lora& lora);

// Returns what the adapters add to the joined outputs of these linear layers, or nothing if none is a target.
std::optional<Value> apply_adapters(Builder& builder, const Value& input,
                                    const std::vector<Projection>& parts);

}  // namespace gputrain::nn
