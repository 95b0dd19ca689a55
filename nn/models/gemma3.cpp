// The language models of Gemma 3 (Gemma Team, 2025). Most blocks attend within a sliding window, and each
// half of a block has a norm before and after it.
#include "nn/models/decoder.hpp"

namespace gputrain::nn {
namespace {

HubFormat gemma3_format() {
  HubFormat hub =
      decoder_format("gemma3_text", "Gemma3",
                     {"hidden_activation", "attention_bias", "query_pre_attn_scalar", "sliding_window",
                      "sliding_window_pattern", "layer_types", "rope_local_base_freq"});
  std::erase(hub.keys, "hidden_act");
  hub.classes.back() = "Gemma3TextModel";
  hub.defaults = {{"vocab_size", "262208"}, {"pad_token_id", "0"}};
  hub.supported = {{"attn_logit_softcapping", "[]"},
                   {"final_logit_softcapping", "[]"},
                   {"use_bidirectional_attention", "[false]"}};
  // From 4B on, the files hold a model of pictures too.
  hub.wrapper_type = "gemma3";
  hub.wrapped_prefixes = {{"language_model.", ""}, {"model.language_model.", "model."}};
  hub.unused_prefixes = {"vision_tower.", "multi_modal_projector.", "model.vision_tower.",
                         "model.multi_modal_projector."};
  return hub;
}

// Returns whether each block has a window.
std::vector<bool> read_sliding_blocks(const LayerOptions& options, int depth) {
  std::vector<bool> slides;
  const int period = options.integer("sliding_window_pattern", depth_range, 6);
  if (!options.has("layer_types")) {
    for (int i = 1; i <= depth; ++i) slides.push_back(i % period != 0);
    return slides;
  }
  for (const std::string& type : options.words("layer_types", {"sliding_attention", "full_attention"}))
    slides.push_back(type == "sliding_attention");
  if (std::ssize(slides) != depth) options.fail_as_not("layer_types", "a list with an entry for each layer");
  return slides;
}

Layer read_gemma3(LayerOptions& options) {
  options.allow(gemma3_format().keys);
  Decoder gemma = Decoder::read(options, {.vocabulary = 262'208,
                                          .intermediate_size = 9216,
                                          .context = 131'072,
                                          .head_size = 256,
                                          .width = 2304,
                                          .depth = 26,
                                          .heads = 8,
                                          .kv_heads = 4,
                                          .rotary_base = 1e6,
                                          .is_tied = true,
                                          .activation_key = "hidden_activation",
                                          .activation = "gelu_pytorch_tanh"});
  gemma.qkv_bias = gemma.output_bias = options.flag("attention_bias", false);
  gemma.attention.scale =
      static_cast<float>(1 / std::sqrt(options.integer("query_pre_attn_scalar", width_range, 256)));
  gemma.embedding_scale = static_cast<float>(std::sqrt(gemma.width));
  gemma.norm_offset = 1;
  gemma.normalizes_heads = true;
  AttentionOptions sliding = gemma.attention;
  sliding.window = options.integer("sliding_window", {1, 1e9}, 4096);
  sliding.rotary = {.base = options.number("rope_local_base_freq", {1e-6, 1e12}, 10'000)};
  gemma.block = [sliding, slides = read_sliding_blocks(options, gemma.depth)](
                    const Decoder& model, Builder& builder, const Value& input, int index) {
    const auto add_half = [&](const char* before, const char* name, const Layer& layer, const char* after,
                              const Value& x) {
      const Value y = builder.apply(name, layer, builder.apply(before, model.norm(), x));
      return add_residual(builder, builder.apply(after, model.norm(), y), x);
    };
    const Value x = add_half("input_layernorm", "self_attn",
                             model.attention_layer(slides[index] ? sliding : model.attention),
                             "post_attention_layernorm", input);
    return add_half("pre_feedforward_layernorm", "mlp", model.mlp_layer(), "post_feedforward_layernorm", x);
  };
  return gemma.build(options);
}

const Registration gemma3_registration([] { model_table().add("gemma3", {read_gemma3, gemma3_format()}); });

}  // namespace
}  // namespace gputrain::nn
