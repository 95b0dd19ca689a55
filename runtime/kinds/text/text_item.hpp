// Reads one line of a JSON Lines file: a document, a prompt with its completion, or a conversation.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gputrain {

struct ChatMessage {
  std::string role, content;
  bool is_learned = false;
};

struct TextItem {
  enum Kind { document, completion, conversation };

  Kind kind = document;
  std::string text;    // The document, or the prompt.
  std::string answer;  // The completion.
  std::vector<ChatMessage> messages;
  bool is_muted = false;  // True if a weight of 0 says not to learn one of its answers.
};

// Throws an InputError whose message goes on after the line's name, as in "is not JSON". With
// `obeys_only_zero`, as in the data rules before version 3, any weight but the number 0 counts as 1.
TextItem parse_text_item(std::string_view line, bool obeys_only_zero = false);

}  // namespace gputrain
