// The layers that transformers are made of, for the built-in models and for each other.
#pragma once

#include "nn/graph/attention_ops.hpp"
#include "nn/layers/layers.hpp"

namespace gputrain::nn {

constexpr Range heads_range{1, 4096};

// The frequencies of rotary positions fall from 1 towards 1 / base.
struct Rotary {
  float base = 10'000;
  // A model is stretched to a longer context by dividing its frequencies by this factor.
  float factor = 1;
  // Llama 3 divides only those that turn fewer than `low_turns` times within the original context, and blends
  // towards those that turn more than `high_turns` times. An original context of 0 means that all are
  // divided.
  int original_context = 0;
  float low_turns = 1, high_turns = 4;
  // LongRoPE has a divisor for each frequency instead. The long ones are for sequences beyond the original
  // context.
  std::vector<float> short_divisors, long_divisors;
  float amplitude = 1;
  float turned_part = 1;  // Of each head's channels.
};

struct AttentionOptions {
  int heads = 1, kv_heads = 1;
  bool is_causal = false;
  float dropout = 0;
  std::optional<Rotary> rotary;
  std::optional<float> scale;  // Of the scores. The default is one over the root of a head's size.
  int window = 0;              // As in AttentionSpec.
};

struct MlpOptions {
  Width hidden;  // The default is four times the input's width.
  ActivationKind activation = ActivationKind::gelu;
  bool is_gated = false, bias = true;
};

// Looks each token up in a table called "weight". The row of `padding_token` gets no gradient from that.
Layer token_embedding(int width, float deviation, int padding_token = -1);
// Adds a learnt vector to each token, by its position, from a table called "weight" with that many rows.
Layer position_embedding(int rows, float deviation);

// Turns an image into the sequence of its pixels, row by row, and adds a learnt vector to each. If
// `class_token` names a parameter, that comes before the pixels. Both parameters belong to the current layer.
Value image_to_sequence(Builder& builder, const Value& image, const Parameter& positions,
                        const std::optional<Parameter>& class_token = std::nullopt);
// Returns the vector at a sequence's first position.
Value first_position(Builder& builder, const Value& sequence);

// Returns the size of a head, and fails unless `heads` divides the width of the sequence.
int head_size_of(const Builder& builder, const Value& sequence, int heads);
// Computes attention from the joined projections of nn/graph/attention_ops.hpp, which nothing else may read.
Value attend(Builder& builder, const Value& qkv, const AttentionOptions& options);
// Returns the op that rotates the first `heads` heads of qkv.
Rotate rotation_of(const Builder& builder, const Tensor& qkv, int heads, int head_size, const Rotary& rotary);
// Gives each head of the queries and of the keys an RMS norm, and then the rotation that `options` have.
Value normalize_and_rotate(Builder& builder, const Value& qkv, const Tensor& query_weight,
                           const Tensor& key_weight, float eps, const AttentionOptions& options);
// Returns the positions that attention must respect. They are absent if each sample is one whole document.
inline Tensor document_positions(const Builder& builder) {
  return builder.options().end_token != -1 || builder.options().cache != nullptr ? builder.positions
                                                                                 : Tensor{};
}
// Computes the attention of a pass that generates text, and adds its keys and values to the cache.
Value attend_to_cache(Builder& builder, const Tensor& qkv, const AttentionSpec& spec);

// Multiplies the activation of the first half of the channels by the second half.
Value glu(Builder& builder, const Value& input, ActivationKind activation);

// These two have the tensor names of timm's Attention and Mlp.
Layer self_attention(const AttentionOptions& options, bool qkv_bias, bool output_bias);
Layer feed_forward(const MlpOptions& options);
// Read the options that these layers share with `transformer`.
AttentionOptions read_attention_options(const LayerOptions& options);
MlpOptions read_mlp_options(const LayerOptions& options);

// The block of timm's ViT: attention and then an MLP, each after a norm and each added to its input.
Layer transformer(const Layer& norm, const Layer& attention, const Layer& mlp, float dropout_rate,
                  float drop_path_rate);

}  // namespace gputrain::nn
