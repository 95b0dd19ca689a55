// A Chat writes conversations as tokens, by a model's own template or in a built-in format.
#pragma once

#include "runtime/kinds/text/text_item.hpp"
#include "runtime/kinds/text/text_rule.hpp"
#include "runtime/kinds/text/tokenizer/tokenizer.hpp"

namespace gputrain {

// How often a part of the conversations reached the tokens, and how often it did not.
struct PartCount {
  std::int64_t written = 0, dropped = 0;
};

GPUTRAIN_JSON_FIELDS(PartCount, written, dropped)

// A part is named by its key, such as `tools`, or by its role if it is a message's content.
using PartCounts = std::map<std::string, PartCount>;

struct TokenizedItem {
  TextItem::Kind kind = TextItem::document;
  std::vector<int> tokens;
  std::vector<bool> is_learned;  // For each token of an example. Of a document, all are learned.
  bool is_muted = false;         // As in TextItem.
  PartCounts parts;
  bool has_only_open_answers = false;  // True if it has answers to learn, and no mark ends any of them.

  bool is_empty() const { return kind == TextItem::document && tokens.empty(); }
};

// Its functions throw an InputError whose message goes on after a row's name. Several threads may call them
// at once, each with an Encoder of its own.
class Chat {
 public:
  virtual ~Chat() = default;

  // With `awaits_answer`, the tokens end with the header of the assistant's next turn.
  virtual TokenizedItem encode(const Conversation& conversation, bool awaits_answer,
                               Tokenizer::Encoder& encoder) const = 0;
  // Returns the text that ends an answer, which is usually a special token's name. It is empty if none does.
  virtual std::string end_mark() const = 0;
};

// Both keep a reference to their arguments, and throw InputError if the rule has no such template or format.
std::unique_ptr<Chat> make_template_chat(const TextRule& rule, const Tokenizer& tokenizer);
std::unique_ptr<Chat> make_built_in_chat(const TextRule& rule, const Tokenizer& tokenizer);

// Returns a template that writes the rule's built-in format, for other programs.
std::string template_of_built_in_format(const TextRule& rule);

}  // namespace gputrain
