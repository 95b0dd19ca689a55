// GPT-2 (Radford and others, 2019).
#include "nn/models/language.hpp"

namespace gputrain::nn {
namespace {

struct Gpt2 {
  LanguageOptions language;
  int positions, width, depth, heads, hidden;
  ActivationKind activation_kind;
  float eps;
  float embedding_dropout, attention_dropout, residual_dropout;
  bool scales_by_head_size, scales_by_depth;

  // The layers that add to the residual stream start smaller, the more of them there are.
  Layer projection(int features, bool adds_to_stream = false) const {
    const auto shrink = static_cast<float>(adds_to_stream ? std::sqrt(2 * depth) : 1);
    return linear({features, true, Init::small_normal, language.deviation / shrink, /*is_transposed=*/true});
  }

  Layer block(int index) const {
    return {"gpt2_block", [*this, index](Builder& builder, Value x) {
              const int head_size = head_size_of(builder, x, heads);
              const double divisor =
                  (scales_by_head_size ? std::sqrt(head_size) : 1) * (scales_by_depth ? index + 1 : 1);
              Value y = builder.apply("ln_1", layer_norm(eps), x);
              y = attend(
                  builder, builder.apply("attn.c_attn", projection(3 * width), y),
                  {heads, heads, true, attention_dropout, std::nullopt, static_cast<float>(1 / divisor)});
              y = builder.apply("attn.c_proj", projection(width, true), y);
              x = add_residual(builder, dropout(residual_dropout).forward(builder, y), x);

              y = builder.apply("mlp.c_fc", projection(hidden), builder.apply("ln_2", layer_norm(eps), x));
              y = builder.apply("mlp.c_proj", projection(width, true),
                                activation(activation_kind).forward(builder, y));
              return add_residual(builder, dropout(residual_dropout).forward(builder, y), x);
            }};
  }

  Value operator()(Builder& builder, Value x) const {
    x = builder.apply("transformer.wte", token_embedding(width, language.deviation), x);
    x = builder.apply("transformer.wpe", position_embedding(positions, language.deviation), x);
    x = dropout(embedding_dropout).forward(builder, x);
    for (int i = 0; i < depth; ++i) x = builder.apply("transformer.h." + std::to_string(i), block(i), x);
    return builder.apply("transformer.ln_f", layer_norm(eps), x);
  }
};

const HubFormat gpt2_format{
    .library = Library::transformers,
    .type = "gpt2",
    .classes = {"GPT2LMHeadModel", "GPT2Model"},
    .keys = {"vocab_size", "n_positions", "n_embd", "n_layer", "n_head", "n_inner", "activation_function",
             "layer_norm_epsilon", "embd_pdrop", "attn_pdrop", "resid_pdrop", "scale_attn_weights",
             "scale_attn_by_inverse_layer_idx", "initializer_range", "tie_word_embeddings"},
    .key_aliases = {{"hidden_size", "n_embd"},
                    {"max_position_embeddings", "n_positions"},
                    {"num_attention_heads", "n_head"},
                    {"num_hidden_layers", "n_layer"}},
    .repeated_keys = {{"n_ctx", "n_positions"}},  // llama.cpp reads this name.
    .defaults = {{"n_positions", "1024"},
                 {"embd_pdrop", "0.1"},
                 {"attn_pdrop", "0.1"},
                 {"resid_pdrop", "0.1"}},
    .context_key = "n_positions",
    .body_prefix = "transformer.",
    .embedding = "transformer.wte.weight",
    .unused_tensors = {".attn.bias", ".attn.masked_bias"},  // Older versions stored these masks.
    .transposes_weights = true};

// Unlike in transformers, there is no dropout by default, as in trainers that start from scratch.
Layer read_gpt2(LayerOptions& options) {
  options.allow(gpt2_format.keys);
  const int width = options.integer("n_embd", width_range, 768);
  const Gpt2 model{LanguageOptions::read(options, 50'257, true),
                   options.integer("n_positions", width_range, 1024),
                   width,
                   options.integer("n_layer", depth_range, 12),
                   options.integer("n_head", heads_range, 12),
                   options.has("n_inner") ? options.integer("n_inner", width_range) : 4 * width,
                   read_activation(options, "activation_function", "gelu_new"),
                   options.number("layer_norm_epsilon", eps_range, 1e-5),
                   options.number("embd_pdrop", rate_range, 0),
                   options.number("attn_pdrop", rate_range, 0),
                   options.number("resid_pdrop", rate_range, 0),
                   options.flag("scale_attn_weights", true),
                   options.flag("scale_attn_by_inverse_layer_idx", false)};
  return model.language.with_head("gpt2", model.positions, model);
}

const Registration gpt2_registration([] { model_table().add("gpt2", {read_gpt2, gpt2_format}); });

}  // namespace
}  // namespace gputrain::nn
