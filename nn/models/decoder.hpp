// The decoder that Llama introduced, from which other families of language models are made too: RMS norms,
// attention with rotary positions and shared key heads, and a gated feed-forward layer.
#pragma once

#include "nn/models/language.hpp"

namespace gputrain::nn {

// The options whose defaults differ between families.
struct DecoderDefaults {
  int vocabulary = 0, intermediate_size = 0, context = 0;
  std::optional<int> head_size;  // If empty, the heads divide the width between them.
  int width = 4096, depth = 32, heads = 32;
  std::optional<int> kv_heads;  // If empty, there are as many as heads of queries.
  double eps = 1e-6;
  std::optional<double> rotary_base;  // If empty, it is that of Rotary.
  bool is_tied = false;
  const char *activation_key = "hidden_act", *activation = "silu";
};

// A family reads a Decoder, sets what is particular to it, and builds the model.
struct Decoder {
  LanguageOptions language;
  int width = 0, depth = 0, intermediate_size = 0, usual_context = 0;
  std::optional<int> head_size;
  AttentionOptions attention;
  ActivationKind activation_kind = ActivationKind::silu;
  float eps = 0, embedding_scale = 1;
  int padding_token = -1;
  bool qkv_bias = false, output_bias = false, mlp_bias = false;
  float norm_offset = 0;           // The norms add this to their weights.
  bool normalizes_heads = false;   // Those of the queries and of the keys.
  bool joins_projections = false;  // True if those of one input are one tensor: qkv_proj, or gate_up_proj.
  // The rate after each half of Llama's block. Even a rate of 0 takes a random stream, so it may be absent.
  std::optional<float> residual_dropout;
  // Computes the block with that index. If this is null, it is Llama's.
  std::function<Value(const Decoder&, Builder&, const Value& x, int index)> block;

  static Decoder read(const LayerOptions& options, const DecoderDefaults& defaults);
  // Reads the last options. They come after the family's own, since stored models list them in that order.
  Layer build(const LayerOptions& options);

  Layer norm() const { return rms_norm(eps, norm_offset); }
  // These are the two halves of a block, without their norms. They refer to this object.
  Layer attention_layer(const AttentionOptions& options) const;
  Layer mlp_layer() const;
};

// Returns the value of sliding_window, or 0 if there is none.
inline int read_window(const LayerOptions& options) {
  return options.has("sliding_window") ? options.integer("sliding_window", {1, 1e9}) : 0;
}

// `class_prefix` starts the names of the family's classes in transformers. `own_keys` add to the decoder's.
HubFormat decoder_format(const char* type, const std::string& class_prefix, HubFormat::Names own_keys);

}  // namespace gputrain::nn
