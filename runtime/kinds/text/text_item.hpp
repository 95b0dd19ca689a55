// Reads one row of a file of text: a document, a prompt with its completion, or a conversation.
#pragma once

#include <set>

#include "runtime/base/json.hpp"

namespace gputrain {

// A conversation in the form that chat templates take.
struct Conversation {
  Json messages = Json::array();
  std::vector<bool> is_learned;     // For each message.
  Json variables = Json::object();  // What else the row gives to the template, such as `tools`.
};

// Returns whether a message's content is a list of parts that are all text.
bool has_text_parts(const Json& content);
// Returns a content that is a string, or such a list, as one string.
std::string joined_text(const Json& content);

struct TextItem {
  enum Kind { document, completion, conversation };

  Kind kind = document;
  std::string text;    // The document, or the prompt.
  std::string answer;  // The completion.
  Conversation chat;
  bool is_muted = false;  // True if a weight of 0 says not to learn one of its answers.
  std::vector<std::string> unused_keys, found_columns;  // Both have the file's own names.
};

// The values of data.columns and data.ignore.
struct RowLayout {
  std::map<std::string, std::string> columns;  // The file's own name for each of ours.
  std::set<std::string> ignored;
};

GPUTRAIN_JSON_FIELDS(RowLayout, columns, ignored)

// Returns the keys for which data.columns may give other names.
std::vector<std::string> renamable_keys();

// Throws an InputError whose message goes on after the row's name, as in "is not JSON". `has_early_rules` is
// for the data rules before version 3, under which a row has only `text`, `prompt`, `completion`, `messages`
// and `system`, and any weight of a message but the number 0 counts as 1.
TextItem parse_text_item(std::string_view row, const RowLayout& layout, bool has_early_rules);

}  // namespace gputrain
