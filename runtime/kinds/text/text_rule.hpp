// Finds the tokenizer of a source, and stores one in a weights file. Every function throws InputError.
#pragma once

#include "runtime/base/json.hpp"
#include "runtime/data/dataset.hpp"
#include "runtime/formats/safetensors.hpp"

namespace gputrain {

// A TextRule says how text becomes tokens.
struct TextRule {
  std::string tokenizer;  // The contents of tokenizer.json. If it is empty, the tokens are the bytes.
  std::string end_token;  // Its name, if the tokenizer's configuration states one.
  // These two are used only without a template. The format is "chatml" or "llama3", or empty if it is
  // neither.
  std::string chat_format, system_prompt;
  // The template for conversations, and any other for those with tools.
  std::string chat_template, tool_template;
  std::string template_file;  // The value of data.chat_format, if the template came from there.
  Json template_options = Json::object();
  std::string date;  // The day that the template takes for today, so that the tokens do not change overnight.
  // Under the data rules before version 3, a template is only handed on to an export.
  bool runs_template = true;
  bool knows_chat = true;  // False for a model that came without a template, and has seen no conversation.

  // The settings of the published model, which an export hands on. The ids are those of its config.json.
  Json tokenizer_config = Json::object(), generation_config = Json::object(), token_ids = Json::object();
  std::string sentencepiece;  // The contents of its tokenizer.model, which llama.cpp needs for some families.

  bool uses_template() const { return runs_template && !chat_template.empty(); }
};

// A DataSchema has the rule as its attachment.
GPUTRAIN_JSON_FIELDS(TextRule, tokenizer, end_token, chat_format, system_prompt, chat_template, tool_template,
                     template_file, template_options, date, runs_template, knows_chat, tokenizer_config,
                     generation_config, token_ids, sentencepiece)

// This stands in place of a source, for the tokenizer whose tokens are the bytes.
constexpr const char* bytes_tokenizer_name = "bytes";

// `source` may also be a tokenizer.json. Returns nothing if it has no tokenizer. It downloads no weights.
std::optional<TextRule> find_text_rule(const fs::path& source);

// Returns the tokenizer that the settings or the model's weights have, with the settings' changes to its
// conversations. Throws InputError if there is none.
TextRule choose_text_rule(const DataJob& job);

// The tokenizer is a tensor of the file, since the header has a limit. The rest goes into `description`.
// `data` must outlive `file`.
void store_text_rule(const DataDescription& data, TensorFileContents& file, Json& description);
std::optional<TextRule> stored_text_rule(const TensorFile& file, const Json& description);

}  // namespace gputrain
