#include "nn/models/decoder.hpp"

namespace gputrain::nn {
namespace {

Layer decoder_attention(const Decoder& model) {
  return {"attention", [model](Builder& builder, const Value& x) {
            const AttentionOptions& attention = model.attention;
            const int size = model.head_size ? *model.head_size : head_size_of(builder, x, attention.heads);
            const std::vector<Projection> parts{{"q_proj", attention.heads * size},
                                                {"k_proj", attention.kv_heads * size},
                                                {"v_proj", attention.kv_heads * size}};
            const Value qkv = model.project_qkv != nullptr
                                  ? model.project_qkv(model, builder, x, parts)
                                  : joined_linear(builder, x, parts, model.projection(model.qkv_bias));
            return builder.apply("o_proj", linear(model.projection(model.output_bias, model.width)),
                                 attend(builder, qkv, attention));
          }};
}

Layer decoder_mlp(const Decoder& model) {
  return {"mlp", [model](Builder& builder, const Value& x) {
            const int hidden = model.intermediate_size;
            const Value both = joined_linear(builder, x, {{"gate_proj", hidden}, {"up_proj", hidden}},
                                             model.projection(model.mlp_bias));
            return builder.apply("down_proj", linear(model.projection(model.mlp_bias, model.width)),
                                 glu(builder, both, model.activation_kind));
          }};
}

Layer decoder_block(const Decoder& model) {
  return {"llama_block", [model](Builder& builder, Value x) {
            Value y = builder.apply("input_layernorm", rms_norm(model.eps), x);
            x = add_residual(builder, builder.apply("self_attn", decoder_attention(model), y), x);
            y = builder.apply("post_attention_layernorm", rms_norm(model.eps), x);
            return add_residual(builder, builder.apply("mlp", decoder_mlp(model), y), x);
          }};
}

constexpr Range above_zero{1e-6, 1e12};

void read_rope_map(const LayerOptions& options, const char* key, Rotary& rotary) {
  const std::unique_ptr<LayerOptions> rope = options.nested(key);
  rope->allow({"rope_type", "type", "rope_theta", "factor", "low_freq_factor", "high_freq_factor",
               "original_max_position_embeddings"});
  if (rope->has("rope_theta")) rotary.base = rope->number("rope_theta", above_zero);
  if (!rope->has("type") && !rope->has("rope_type") && !rope->has("factor")) return;
  const std::string type = rope->word(rope->has("type") && !rope->has("rope_type") ? "type" : "rope_type",
                                      {"default", "linear", "llama3"}, "linear");
  rotary = {.base = rotary.base};
  if (type != "default") rotary.factor = rope->number("factor", above_zero);
  if (type != "llama3") return;
  rotary.original_context = rope->integer("original_max_position_embeddings", width_range);
  rotary.low_turns = rope->number("low_freq_factor", above_zero);
  rotary.high_turns = rope->number("high_freq_factor", {rotary.low_turns, 1e12, true});
}

// Version 5 of transformers has rope_parameters where earlier ones have rope_theta and rope_scaling. A
// published model's values arrive under the earlier keys, so that a config can override them in either
// spelling.
Rotary read_rotary(const LayerOptions& options) {
  Rotary rotary;
  if (options.has("rope_theta")) rotary.base = options.number("rope_theta", above_zero);
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    if (options.has(key)) read_rope_map(options, key, rotary);
  }
  return rotary;
}

}  // namespace

Decoder Decoder::read(const LayerOptions& options, const DecoderDefaults& defaults) {
  Decoder model{LanguageOptions::read(options, defaults.vocabulary, false),
                options.integer("hidden_size", width_range, 4096),
                options.integer("num_hidden_layers", depth_range, 32),
                options.integer("intermediate_size", width_range, defaults.intermediate_size),
                defaults.context};
  if (options.has("head_dim") || defaults.head_size)
    model.head_size = options.integer("head_dim", {1, 4096}, defaults.head_size);
  const int heads = options.integer("num_attention_heads", heads_range, 32);
  model.attention = {
      heads, options.has("num_key_value_heads") ? options.integer("num_key_value_heads", heads_range) : heads,
      true, options.number("attention_dropout", rate_range, 0), read_rotary(options)};
  model.activation_kind = read_activation(options, "hidden_act", "silu");
  model.eps = options.number("rms_norm_eps", eps_range, 1e-6);

  return model;
}

Layer Decoder::build(const LayerOptions& options) {
  if (options.has("pad_token_id")) padding_token = options.integer("pad_token_id", {-1, 1e6});
  const int context = options.integer("max_position_embeddings", {2, 1e9}, usual_context);
  return language.with_head("llama", context, [*this](Builder& builder, Value x) {
    x = builder.apply("model.embed_tokens", token_embedding(width, language.deviation, padding_token), x);
    for (int i = 0; i < depth; ++i)
      x = builder.apply("model.layers." + std::to_string(i), decoder_block(*this), x);
    return builder.apply("model.norm", rms_norm(eps), x);
  });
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
