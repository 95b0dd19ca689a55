// Writes the files with which other programs tokenise text for a model, and know where its answers end.
#include "runtime/commands/export/export.hpp"
#include "runtime/kinds/text/text_codec.hpp"

namespace gputrain {
namespace {

void add_chat_template(const TextRule& rule, Json& config) {
  if (!rule.tool_template.empty()) {
    config["chat_template"] = {{{"name", "default"}, {"template", rule.chat_template}},
                               {{"name", "tool_use"}, {"template", rule.tool_template}}};
  } else if (!rule.chat_template.empty()) {
    config["chat_template"] = rule.chat_template;
  } else if (rule.knows_chat && !rule.chat_format.empty()) {
    config["chat_template"] = template_of_built_in_format(rule);
    config["default_system_prompt"] = rule.system_prompt;
  }
}

// The published settings stay as they are, unless the model now has a further end token.
Json generation_settings(const TextCodec& codec, bool is_chat, const Json& token_ids) {
  Json settings = codec.rule().generation_config.empty() ? pick(token_ids, {"bos_token_id", "eos_token_id"})
                                                         : codec.rule().generation_config;
  const Json stated = settings.value("eos_token_id", Json());
  std::vector<Json> ends(stated.begin(), stated.end());
  for (const std::vector<int>& ending : codec.endings(is_chat)) {
    if (ending.size() == 1 && std::ranges::count(ends, Json(ending.front())) == 0)
      ends.emplace_back(ending.front());
  }
  if (ends.size() == stated.size()) return settings;
  settings["eos_token_id"] = ends.size() == 1 ? ends.front() : Json(ends);
  settings.erase("_from_model_config");  // transformers would otherwise prefer config.json.
  return settings;
}

}  // namespace

TextFiles describe_tokenizer(const TextRule& rule, const nn::HubFormat& hub, Json& language_keys) {
  const TextCodec codec(rule);
  const Tokenizer& tokenizer = codec.tokenizer();
  // This class takes tokenizer.json as it is. Those of the families build a tokenizer of their own from it.
  Json config{{"tokenizer_class", "PreTrainedTokenizerFast"},
              {"model_input_names", {"input_ids", "attention_mask"}},
              {"clean_up_tokenization_spaces", false}};
  if (rule.sentencepiece.empty() && !hub.tokenizer_class.empty())
    config["tokenizer_class"] = hub.tokenizer_class;
  config.update(codec.rule().tokenizer_config);
  if (config.contains("eos_token")) config.emplace("pad_token", config["eos_token"].get<std::string>());
  add_chat_template(rule, config);
  if (!rule.template_options.empty()) config["template_options"] = rule.template_options;
  if (!tokenizer.start_tokens().empty()) language_keys["bos_token_id"] = tokenizer.start_tokens().front();
  if (codec.end_token()) language_keys["eos_token_id"] = *codec.end_token();
  language_keys.update(rule.token_ids);
  const bool is_chat = config.contains("chat_template") && codec.has_chat();
  TextFiles files;
  // Whoever reads tokenizer.model takes the further tokens from the config.
  if (!rule.sentencepiece.empty()) {
    files["tokenizer.model"] = rule.sentencepiece;
    const SortedJson tokens = SortedJson::parse(rule.tokenizer).value("added_tokens", SortedJson());
    SortedJson by_id = SortedJson::object();
    for (const SortedJson& token : tokens) (by_id[token.at("id").dump()] = token).erase("id");
    config["added_tokens_decoder"] = by_id;
  }
  files.insert(
      {{"tokenizer.json", rule.tokenizer.empty() ? bytes_tokenizer_json() : rule.tokenizer},
       {"tokenizer_config.json", json_text(config, 2)},
       {"generation_config.json", json_text(generation_settings(codec, is_chat, language_keys), 2)}});
  return files;
}

}  // namespace gputrain
