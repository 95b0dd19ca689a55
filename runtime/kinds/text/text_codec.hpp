// Turns documents, prompts and conversations into the tokens that a model reads.
#pragma once

#include "runtime/kinds/text/chat/chat.hpp"
#include "runtime/kinds/text/options.hpp"

namespace gputrain {

// Its functions throw InputError. Several threads may call them at once, each with an Encoder of its own.
class TextCodec {
 public:
  explicit TextCodec(TextRule rule);
  TextCodec(const TextCodec&) = delete;

  const TextRule& rule() const { return rule_; }
  const Tokenizer& tokenizer() const { return tokenizer_; }
  std::optional<int> end_token() const { return end_token_; }
  bool has_chat() const { return chat_ != nullptr; }
  // Throws unless has_chat.
  const Chat& chat() const;

  TokenizedItem encode(const TextItem& item, Tokenizer::Encoder& encoder) const;
  // Puts the start and end tokens around a document or a completion. A conversation has marks of its own.
  void add_start_and_end(TokenizedItem& item, DataRules rules) const;

  // Returns the tokens that a model continues: the item's text, or its conversation up to the next answer.
  std::vector<int> encode_prompt(const TextItem& prompt) const;
  // Returns the sequences of tokens with which a continuation ends.
  std::vector<std::vector<int>> endings(bool is_chat) const;
  // Returns the tokens of all marks of the chat, if the model's end tokens lack the mark that ends an answer.
  std::vector<int> untrained_marks() const;

 private:
  void remove_start_and_end(std::vector<int>& tokens) const;

  TextRule rule_;
  Tokenizer tokenizer_;
  std::optional<int> end_token_;
  std::unique_ptr<Chat> chat_;
  std::string why_no_chat_;
};

}  // namespace gputrain
