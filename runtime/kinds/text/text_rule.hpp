// Finds the tokenizer of a source, and stores one in a weights file. Every function throws InputError.
#pragma once

#include "runtime/base/json.hpp"
#include "runtime/formats/safetensors.hpp"

namespace gputrain {

// A TextRule says how text becomes tokens.
struct TextRule {
  std::string tokenizer;    // The contents of tokenizer.json. If it is empty, the tokens are the bytes.
  std::string end_token;    // Its name, if the tokenizer's configuration states one.
  std::string chat_format;  // "chatml" or "llama3", or empty if it is neither.
  std::string system_prompt;
  // The template that came with the tokenizer, which an export hands on. It is dropped when a model trains on
  // conversations, since gputrain then renders them in its own way.
  std::string chat_template;
};

// A DataSchema has the rule as its attachment.
GPUTRAIN_JSON_FIELDS(TextRule, tokenizer, end_token, chat_format, system_prompt, chat_template)

// This stands in place of a source, for the tokenizer whose tokens are the bytes.
constexpr const char* bytes_tokenizer_name = "bytes";

// `source` may also be a tokenizer.json. Returns nothing if it has no tokenizer. It downloads no weights.
std::optional<TextRule> find_text_rule(const fs::path& source);

// The tokenizer is a tensor of the file, since the header has a limit. The rest goes into `description`.
// `rule` must outlive `file`.
void store_text_rule(const Json& rule, TensorFileContents& file, Json& description);
std::optional<TextRule> stored_text_rule(const TensorFile& file, const Json& description);

}  // namespace gputrain
