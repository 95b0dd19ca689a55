// The decoder that Llama introduced, from which other families of language models are made too: RMS norms,
// attention with rotary positions and shared key heads, and a gated feed-forward layer.
#pragma once

#include "nn/models/language.hpp"

namespace gputrain::nn {

// The options whose defaults differ between families.
struct DecoderDefaults {
  int vocabulary = 0, intermediate_size = 0, context = 0;
  std::optional<int> head_size;  // If empty, the heads divide the width between them.
};

// A family reads a Decoder, sets what is particular to it, and builds the model.
struct Decoder {
  LanguageOptions language;
  int width = 0, depth = 0, intermediate_size = 0, usual_context = 0;
  std::optional<int> head_size;
  AttentionOptions attention;
  ActivationKind activation_kind = ActivationKind::silu;
  float eps = 0;
  int padding_token = -1;
  bool qkv_bias = false, output_bias = false, mlp_bias = false;
  // Returns the queries, the keys and the values side by side. `parts` has their names and widths. If this is
  // null, they are one product.
  Value (*project_qkv)(const Decoder&, Builder&, const Value& x,
                       const std::vector<Projection>& parts) = nullptr;

  static Decoder read(const LayerOptions& options, const DecoderDefaults& defaults);
  // Reads the last options. They come after the family's own, since stored models list them in that order.
  Layer build(const LayerOptions& options);

  LinearOptions projection(bool bias, Width features = {}) const {
    return LinearOptions::normal(features, bias, language.deviation);
  }
};

// `class_prefix` starts the names of the family's classes in transformers. `own_keys` add to the decoder's.
HubFormat decoder_format(const char* type, const std::string& class_prefix, HubFormat::Names own_keys);

}  // namespace gputrain::nn
