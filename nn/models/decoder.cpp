#include "nn/models/decoder.hpp"

namespace gputrain::nn {
namespace {

Value llama_block(const Decoder& model, Builder& builder, const Value& input, int /*index*/) {
  const auto add_half = [&](const char* norm, const char* name, const Layer& layer, const Value& x) {
    Value y = builder.apply(name, layer, builder.apply(norm, model.norm(), x));
    if (model.residual_dropout) y = dropout(*model.residual_dropout).forward(builder, y);
    return add_residual(builder, y, x);
  };
  const Value x = add_half("input_layernorm", "self_attn", model.attention_layer(model.attention), input);
  return add_half("post_attention_layernorm", "mlp", model.mlp_layer(), x);
}

Layer projection(const Decoder& model, int features, bool bias) {
  return linear(LinearOptions::normal(features, bias, model.language.deviation));
}

// Returns several projections of `x` side by side.
Value project(const Decoder& model, Builder& builder, const Value& x, const std::vector<Projection>& parts,
              const char* joined_name, bool bias) {
  if (!model.joins_projections)
    return joined_linear(builder, x, parts, LinearOptions::normal({}, bias, model.language.deviation));
  int features = 0;
  for (const Projection& part : parts) features += part.features;
  return builder.apply(joined_name, projection(model, features, bias), x);
}

constexpr Range above_zero{1e-6, 1e12};

// LongRoPE (Ding and others, 2024) makes up for a stretched context with an amplitude above 1.
void read_longrope(const LayerOptions& options, const LayerOptions& rope, int usual_context, Rotary& rotary) {
  const char* original = "original_max_position_embeddings";
  rotary.original_context = (options.has(original) ? options : rope).integer(original, {2, 1e9});
  rotary.short_divisors = rope.numbers("short_factor", above_zero);
  rotary.long_divisors = rope.numbers("long_factor", above_zero);
  const double factor = rope.has("factor")
                            ? rope.number("factor", above_zero)
                            : 1.0 * options.integer("max_position_embeddings", {2, 1e9}, usual_context) /
                                  rotary.original_context;
  rotary.amplitude = rope.has("attention_factor")
                         ? rope.number("attention_factor", above_zero)
                         : static_cast<float>(std::sqrt(1 + std::log(std::max(factor, 1.0)) /
                                                                std::log(rotary.original_context)));
}

void read_rope_map(const LayerOptions& options, const char* key, int usual_context, Rotary& rotary) {
  const std::unique_ptr<LayerOptions> rope = options.nested(key);
  rope->allow({"rope_type", "type", "rope_theta", "factor", "low_freq_factor", "high_freq_factor",
               "original_max_position_embeddings", "short_factor", "long_factor", "attention_factor"});
  if (rope->has("rope_theta")) rotary.base = rope->number("rope_theta", above_zero);
  if (!rope->has("type") && !rope->has("rope_type") && !rope->has("factor")) return;
  const std::string type = rope->word(rope->has("type") && !rope->has("rope_type") ? "type" : "rope_type",
                                      {"default", "linear", "llama3", "longrope"}, "linear");
  rotary = {.base = rotary.base};
  if (type == "longrope") return read_longrope(options, *rope, usual_context, rotary);
  if (type != "default") rotary.factor = rope->number("factor", above_zero);
  if (type != "llama3") return;
  rotary.original_context = rope->integer("original_max_position_embeddings", width_range);
  rotary.low_turns = rope->number("low_freq_factor", above_zero);
  rotary.high_turns = rope->number("high_freq_factor", {rotary.low_turns, 1e12, true});
}

// Version 5 of transformers has rope_parameters where earlier ones have rope_theta and rope_scaling. A
// published model's values arrive under the earlier keys, so that a config can override them in either
// spelling.
Rotary read_rotary(const LayerOptions& options, const DecoderDefaults& defaults) {
  Rotary rotary;
  if (options.has("rope_theta") || defaults.rotary_base)
    rotary.base = options.number("rope_theta", above_zero, defaults.rotary_base);
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    if (options.has(key)) read_rope_map(options, key, defaults.context, rotary);
  }
  return rotary;
}

Value with_head_norms(const Decoder& model, Builder& builder, const Value& qkv,
                      const AttentionOptions& options) {
  const auto weight_of = [&](const char* name, int heads) {
    Tensor weight;
    const auto declare = [&](Builder& inner, const Value& x) {
      weight = norm_weight(inner, model.head_size.value(), model.norm_offset);
      return x;
    };
    // The model's description lists this layer, with each head as a position of its own.
    const Shape& shape = qkv.tensor.shape;
    builder.apply(
        name, {"rms_norm", declare},
        {qkv.tensor.reshaped({shape.n, 1, shape.w * heads, model.head_size.value()}), Form::sequence});
    return weight;
  };
  const Tensor query_weight = weight_of("q_norm", options.heads);
  const Tensor key_weight = weight_of("k_norm", options.kv_heads);
  builder.list_parameters_by_layer({"q_proj", "q_norm", "k_proj", "k_norm", "v_proj"});
  return normalize_and_rotate(builder, qkv, query_weight, key_weight, model.eps, options);
}

}  // namespace

Layer Decoder::attention_layer(const AttentionOptions& options) const {
  return {"attention", [this, options](Builder& builder, const Value& x) {
            const int size = head_size ? *head_size : head_size_of(builder, x, options.heads);
            const std::vector<Projection> parts{{"q_proj", options.heads * size},
                                                {"k_proj", options.kv_heads * size},
                                                {"v_proj", options.kv_heads * size}};
            Value qkv = project(*this, builder, x, parts, "qkv_proj", qkv_bias);
            AttentionOptions rest = options;
            if (normalizes_heads) {
              qkv = with_head_norms(*this, builder, qkv, options);
              rest.rotary.reset();
            }
            return builder.apply("o_proj", projection(*this, width, output_bias), attend(builder, qkv, rest));
          }};
}

Layer Decoder::mlp_layer() const {
  return {
      "mlp", [this](Builder& builder, const Value& x) {
        const std::vector<Projection> parts{{"gate_proj", intermediate_size}, {"up_proj", intermediate_size}};
        const Value both = project(*this, builder, x, parts, "gate_up_proj", mlp_bias);
        return builder.apply("down_proj", projection(*this, width, mlp_bias),
                             glu(builder, both, activation_kind));
      }};
}

Decoder Decoder::read(const LayerOptions& options, const DecoderDefaults& defaults) {
  Decoder model{LanguageOptions::read(options, defaults.vocabulary, defaults.is_tied),
                options.integer("hidden_size", width_range, defaults.width),
                options.integer("num_hidden_layers", depth_range, defaults.depth),
                options.integer("intermediate_size", width_range, defaults.intermediate_size),
                defaults.context};
  if (options.has("head_dim") || defaults.head_size)
    model.head_size = options.integer("head_dim", {1, 4096}, defaults.head_size);
  const int heads = options.integer("num_attention_heads", heads_range, defaults.heads);
  model.attention = {heads,
                     options.has("num_key_value_heads") || defaults.kv_heads
                         ? options.integer("num_key_value_heads", heads_range, defaults.kv_heads)
                         : heads,
                     true, options.number("attention_dropout", rate_range, 0),
                     read_rotary(options, defaults)};
  model.activation_kind = read_activation(options, defaults.activation_key, defaults.activation);
  model.eps = options.number("rms_norm_eps", eps_range, defaults.eps);
  return model;
}

Layer Decoder::build(const LayerOptions& options) {
  if (options.has("pad_token_id")) padding_token = options.integer("pad_token_id", {-1, 1e6});
  const int context = options.integer("max_position_embeddings", {2, 1e9}, usual_context);
  if (!block) block = llama_block;
  Layer model = language.with_head("llama", context, [*this](Builder& builder, Value x) {
    x = builder.apply("model.embed_tokens", token_embedding(width, language.deviation, padding_token), x);
    if (embedding_scale != 1) x.tensor = affine(builder, x.tensor, embedding_scale, 0);
    for (int i = 0; i < depth; ++i) {
      const auto forward = [&](Builder& inner, const Value& input) { return block(*this, inner, input, i); };
      x = builder.apply("model.layers." + std::to_string(i), {"llama_block", forward}, x);
    }
    return builder.apply("model.norm", norm(), x);
  });
  if (attention.rotary && !attention.rotary->long_divisors.empty())
    model.tokens.value().short_context = attention.rotary->original_context;
  return model;
}

HubFormat decoder_format(const char* type, const std::string& class_prefix, HubFormat::Names own_keys) {
  own_keys.insert(own_keys.begin(),
                  {"vocab_size", "max_position_embeddings", "hidden_size", "intermediate_size",
                   "num_hidden_layers", "num_attention_heads", "num_key_value_heads", "head_dim",
                   "hidden_act", "rms_norm_eps", "attention_dropout", "rope_theta", "rope_scaling",
                   "rope_parameters", "pad_token_id", "initializer_range", "tie_word_embeddings"});
  return {.library = Library::transformers,
          .type = type,
          .classes = {class_prefix + "ForCausalLM", class_prefix + "Model"},
          .keys = std::move(own_keys),
          .supported = {{"use_sliding_window", "[false]"},
                        {"use_mrope", "[false]"},
                        {"rope_interleaved", "[false]"},
                        {"layer_types", R"(["full_attention"])"},
                        {"partial_rotary_factor", "[1]"}},
          .context_key = "max_position_embeddings",
          .body_prefix = "model.",
          .embedding = "model.embed_tokens.weight",
          .unused_tensors = {"rotary_emb.inv_freq"}};  // Older versions stored these frequencies.
}

}  // namespace gputrain::nn
