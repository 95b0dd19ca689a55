// Llama (Touvron and others, 2023), and the variants of it that Qwen2 and Qwen3 are.
#include "nn/models/language.hpp"

namespace gputrain::nn {
namespace {

struct Llama {
  LanguageOptions language;
  int width = 0, depth = 0, hidden = 0;
  std::optional<int> head_size;
  AttentionOptions attention;
  ActivationKind activation_kind = ActivationKind::silu;
  float eps = 0;
  bool qkv_bias = false, output_bias = false, mlp_bias = false;
  bool has_head_norms = false;  // Qwen3 normalises each head of the queries and of the keys.
  int padding_token = -1;

  LinearOptions projection(bool bias, Width features = {}) const {
    return LinearOptions::normal(features, bias, language.deviation);
  }

  Value project_qkv(Builder& builder, const Value& x) const {
    const int size = head_size ? *head_size : head_size_of(builder, x, attention.heads);
    const Projection q{"q_proj", attention.heads * size};
    const Projection k{"k_proj", attention.kv_heads * size};
    const Projection v{"v_proj", k.features};
    if (!has_head_norms) return joined_linear(builder, x, {q, k, v}, projection(qkv_bias));

    const auto project = [&](const Projection& part) {
      return builder.apply(part.name, linear(projection(qkv_bias, part.features)), x).tensor;
    };
    const auto normalize = [&](const char* name, const Tensor& heads) {
      const Shape by_head{heads.shape.n, 1, heads.shape.w * (heads.shape.c / size), size};
      return builder.apply(name, rms_norm(eps), {heads.reshaped(by_head), Form::sequence})
          .tensor.reshaped(heads.shape);
    };
    const Tensor queries = normalize("q_norm", project(q));
    const Tensor keys = normalize("k_norm", project(k));
    const Tensor keys_and_values = join_channels(builder, keys, project(v));
    return {join_channels(builder, queries, keys_and_values), Form::sequence};
  }

  Layer self_attn() const {
    return {"attention", [*this](Builder& builder, const Value& x) {
              return builder.apply("o_proj", linear(projection(output_bias, width)),
                                   attend(builder, project_qkv(builder, x), attention));
            }};
  }

  Layer gated_mlp() const {
    return {"mlp", [*this](Builder& builder, const Value& x) {
              const Value both = joined_linear(builder, x, {{"gate_proj", hidden}, {"up_proj", hidden}},
                                               projection(mlp_bias));
              return builder.apply("down_proj", linear(projection(mlp_bias, width)),
                                   glu(builder, both, activation_kind));
            }};
  }

  Layer block() const {
    return {"llama_block", [*this](Builder& builder, Value x) {
              Value y = builder.apply("input_layernorm", rms_norm(eps), x);
              x = add_residual(builder, builder.apply("self_attn", self_attn(), y), x);
              y = builder.apply("post_attention_layernorm", rms_norm(eps), x);
              return add_residual(builder, builder.apply("mlp", gated_mlp(), y), x);
            }};
  }

  Value operator()(Builder& builder, Value x) const {
    x = builder.apply("model.embed_tokens", token_embedding(width, language.deviation, padding_token), x);
    for (int i = 0; i < depth; ++i) x = builder.apply("model.layers." + std::to_string(i), block(), x);
    return builder.apply("model.norm", rms_norm(eps), x);
  }
};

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

std::vector<std::string> llama_keys(LlamaVariant variant) {
  std::vector<std::string> keys{"vocab_size",          "max_position_embeddings",
                                "hidden_size",         "intermediate_size",
                                "num_hidden_layers",   "num_attention_heads",
                                "num_key_value_heads", "head_dim",
                                "hidden_act",          "rms_norm_eps",
                                "attention_dropout",   "rope_theta",
                                "rope_scaling",        "rope_parameters",
                                "pad_token_id",        "initializer_range",
                                "tie_word_embeddings"};
  if (variant != LlamaVariant::qwen2) keys.emplace_back("attention_bias");
  if (variant == LlamaVariant::llama) keys.emplace_back("mlp_bias");
  return keys;
}

Layer read_llama(LayerOptions& options, LlamaVariant variant) {
  options.allow(llama_keys(variant));
  const bool is_qwen = variant != LlamaVariant::llama;
  Llama model{LanguageOptions::read(options, is_qwen ? 151'936 : 32'000, false),
              options.integer("hidden_size", width_range, 4096),
              options.integer("num_hidden_layers", depth_range, 32),
              options.integer("intermediate_size", width_range, is_qwen ? 22'016 : 11'008)};
  model.has_head_norms = variant == LlamaVariant::qwen3;
  if (options.has("head_dim") || model.has_head_norms)
    model.head_size = options.integer("head_dim", {1, 4096}, 128);
  const int heads = options.integer("num_attention_heads", heads_range, 32);
  model.attention = {
      heads, options.has("num_key_value_heads") ? options.integer("num_key_value_heads", heads_range) : heads,
      true, options.number("attention_dropout", rate_range, 0), read_rotary(options)};
  model.activation_kind = read_activation(options, "hidden_act", "silu");
  model.eps = options.number("rms_norm_eps", eps_range, 1e-6);
  model.output_bias = variant != LlamaVariant::qwen2 && options.flag("attention_bias", false);
  model.qkv_bias = variant == LlamaVariant::qwen2 || model.output_bias;
  model.mlp_bias = !is_qwen && options.flag("mlp_bias", false);
  if (options.has("pad_token_id")) model.padding_token = options.integer("pad_token_id", {-1, 1e6});
  return model.language.with_head(
      "llama", options.integer("max_position_embeddings", {2, 1e9}, is_qwen ? 32'768 : 2048), model);
}

}  // namespace gputrain::nn
