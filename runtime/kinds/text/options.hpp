// The keys that apply if the samples are tokens, and the loader that follows them.
#pragma once

#include "runtime/kinds/arrays/options.hpp"
#include "runtime/kinds/text/text_item.hpp"

namespace gputrain {

struct TextOptions {
  std::vector<fs::path> train, val;  // The last part of a path may be a pattern.
  std::optional<int> context;        // Empty only for `format: host`.
  std::optional<int> end_token;      // It is -1 for `none`.
  std::optional<fs::path> tokenizer;
  std::optional<std::string> chat_format, system_prompt;  // These are empty for `auto`.
  std::optional<fs::path> template_file;  // The value of data.chat_format, if it names a file.
  Json template_options = Json::object();
  RowLayout layout;
  bool accepts_spelt_tokens = false;  // True for `special_tokens: text`.
  std::optional<std::string> encoding;
  ArrayOptions arrays;  // The keys that made-up tokens and those of a host program share with other arrays.
};

// Loads text, files of tokens, made-up tokens or those of a host program. Throws InputError.
Dataset load_tokens(const DataJob& job);

}  // namespace gputrain
