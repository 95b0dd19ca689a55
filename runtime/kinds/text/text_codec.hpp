// Turns documents, prompts and conversations into the tokens that a model reads.
#pragma once

#include "runtime/kinds/text/options.hpp"
#include "runtime/kinds/text/text_item.hpp"
#include "runtime/kinds/text/text_rule.hpp"
#include "runtime/kinds/text/tokenizer/tokenizer.hpp"

namespace gputrain {

// Returns the tokenizer that the settings or the model's weights have, with the settings' changes to its
// conversations. Throws InputError if there is none.
TextRule choose_text_rule(const DataJob& job);

// How a format spells a conversation. A message is `open`, its role, `separator`, its content and `close`.
struct ChatFormat {
  using Marks = std::vector<std::string>;  // Each is a special token, if the tokenizer has one of that name.

  Marks start, open, separator, close;  // The first of `close` ends an answer.
  bool trims_content = false;

  // Throws InputError if the rule has no format.
  static const ChatFormat& of(const TextRule& rule);
};

struct TokenizedItem {
  TextItem::Kind kind = TextItem::document;
  std::vector<int> tokens;
  std::vector<bool> is_learned;  // For each token of an example. Of a document, all are learned.
  bool is_muted = false;         // As in TextItem.

  bool is_empty() const { return kind == TextItem::document && tokens.empty(); }
};

// Its functions throw InputError. Several threads may call them at once, each with an Encoder of its own.
class TextCodec {
 public:
  explicit TextCodec(TextRule rule);

  const TextRule& rule() const { return rule_; }
  const Tokenizer& tokenizer() const { return tokenizer_; }
  std::optional<int> end_token() const { return end_token_; }

  TokenizedItem encode(const TextItem& item, Tokenizer::Encoder& encoder) const;
  // Puts the start and end tokens around a document or a completion. A conversation has marks of its own.
  void add_start_and_end(TokenizedItem& item) const;

  // Returns the tokens that a model continues. With `is_chat`, the prompt is the user's message.
  std::vector<int> encode_prompt(const std::string& prompt, bool is_chat) const;
  // Returns the sequences of tokens with which a continuation ends.
  std::vector<std::vector<int>> endings(bool is_chat) const;

 private:
  TokenizedItem encode_chat(std::vector<ChatMessage> messages, bool awaits_answer,
                            Tokenizer::Encoder& encoder) const;

  TextRule rule_;
  Tokenizer tokenizer_;
  std::optional<int> end_token_;
};

}  // namespace gputrain
