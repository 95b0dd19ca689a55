// Describes the language models that transformers publishes.
#include <algorithm>
#include <map>

#include "nn/models/language.hpp"
#include "runtime/config/published_model.hpp"
#include "runtime/config/settings_types.hpp"

namespace gputrain {
namespace {

const std::map<std::string, std::pair<nn::LlamaVariant, std::string>> llama_variants_by_type{
    {"llama", {nn::LlamaVariant::llama, "Llama"}},
    {"qwen2", {nn::LlamaVariant::qwen2, "Qwen2"}},
    {"qwen3", {nn::LlamaVariant::qwen3, "Qwen3"}}};

Json gpt2_options(const PublishedModel& published) {
  const Json& config = published.config();
  published.require_plain({"GPT2LMHeadModel", "GPT2Model"});
  // These are the defaults of transformers that differ from ours.
  Json options{{"embd_pdrop", 0.1}, {"attn_pdrop", 0.1}, {"resid_pdrop", 0.1}};
  options.update(pick(config, nn::gpt2_keys()));
  for (const auto& [alias, key] : {std::pair("hidden_size", "n_embd"),
                                   {"max_position_embeddings", "n_positions"},
                                   {"num_attention_heads", "n_head"},
                                   {"num_hidden_layers", "n_layer"}}) {
    if (config.contains(alias)) options[key] = config[alias];
  }
  return options;
}

Json llama_options(const PublishedModel& published) {
  const Json& config = published.config();
  const auto& [variant, family] = llama_variants_by_type.at(published.type());
  published.require_plain({family + "ForCausalLM", family + "Model", "LLaMAForCausalLM"});
  for (const char* key : {"use_sliding_window", "use_mrope", "rope_interleaved"})
    published.require(config, key, {false});
  if (variant == nn::LlamaVariant::llama) published.require(config, "sliding_window", {});
  for (const Json& kind : config.value("layer_types", Json()))
    published.require({{"layer_types", kind}}, "layer_types", {"full_attention"});
  published.require(config, "partial_rotary_factor", {1});
  Json options = pick(config, nn::llama_keys(variant));
  Json rope = options.value("rope_scaling", options.value("rope_parameters", Json::object()));
  for (const char* name : {"rope_type", "type"})
    published.require(rope, name, {"default", "linear", "llama3"});
  published.require(rope, "partial_rotary_factor", {1});
  if (rope.contains("rope_theta")) options["rope_theta"] = rope["rope_theta"];
  for (const char* key : {"partial_rotary_factor", "rope_theta"}) rope.erase(key);
  options.erase("rope_parameters");
  options["rope_scaling"] = rope;
  return options;
}

}  // namespace

bool is_language_model(const PublishedModel& published) {
  return published.type() == "gpt2" || llama_variants_by_type.contains(published.type());
}

Json describe_language_model(const PublishedModel& published) {
  const std::string type = published.type();
  const Json options = type == "gpt2" ? gpt2_options(published) : llama_options(published);
  published.require(published.config(), "is_causal", {true});
  const int positions = type == "gpt2"
                            ? options.value("n_positions", 1024)
                            : options.value("max_position_embeddings", TokenSettings::max_default_context);
  const int context = std::min(positions, TokenSettings::max_default_context);
  return {{"model", json_text({{"name", type}, {"options", options}})},
          {"input_shape", {1, 1, context}},
          {"output_shape", {options.at("vocab_size"), 1, context}},
          {"data", {{"format", "tokens"}, {"tokens", {{"end_token", nullptr}}}}}};
}

}  // namespace gputrain
