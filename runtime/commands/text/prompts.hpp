// The prompts of `gputrain generate`. Every function throws InputError.
#pragma once

#include "runtime/kinds/text/text_files.hpp"

namespace gputrain {

struct Prompt {
  TextItem item;
  std::string name;  // The start of a message about it.
};

// With `is_chat`, the text is the user's message.
Prompt make_prompt(const std::string& text, bool is_chat, const std::string& name);

// Reads a prompt from each line that is not blank. A file of rows has the layouts that training takes, and
// its final answers are left out or may be absent.
std::vector<Prompt> read_prompts(const fs::path& file, const TextReading& reading, bool is_chat);

}  // namespace gputrain
