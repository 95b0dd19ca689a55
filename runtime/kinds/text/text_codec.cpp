#include "runtime/kinds/text/text_codec.hpp"

#include <algorithm>

#include "runtime/base/text.hpp"

namespace gputrain {

using enum Tokenizer::Specials;

TextCodec::TextCodec(TextRule rule)
    : rule_(std::move(rule)), tokenizer_(rule_.tokenizer.empty() ? Tokenizer() : Tokenizer(rule_.tokenizer)) {
  // The other names serve tokenizers whose configuration states none, as GPT-2's does not.
  for (const char* name : {rule_.end_token.c_str(), "<|endoftext|>", "<|end_of_text|>", "</s>"}) {
    if (!end_token_) end_token_ = tokenizer_.find_added(name);
  }
  // A run that an earlier version stored has only the name of its end token.
  if (!tokenizer_.start_tokens().empty())
    rule_.tokenizer_config.emplace("bos_token",
                                   tokenizer_.decode(std::span(tokenizer_.start_tokens()).first(1)));
  if (end_token_) rule_.tokenizer_config.emplace("eos_token", tokenizer_.decode(std::array{*end_token_}));
  // A model whose template cannot be run may still train on other text.
  try {
    chat_ = (rule_.uses_template() ? make_template_chat : make_built_in_chat)(rule_, tokenizer_);
  } catch (const InputError& error) {
    why_no_chat_ = error.what();
  }
}

const Chat& TextCodec::chat() const {
  if (!chat_) throw InputError(why_no_chat_);
  return *chat_;
}

// A prompt is encoded by itself, as it will be when the model is asked to continue it.
TokenizedItem TextCodec::encode(const TextItem& item, Tokenizer::Encoder& encoder) const {
  TokenizedItem result = item.kind == TextItem::conversation ? chat().encode(item.chat, false, encoder)
                                                             : TokenizedItem{item.kind};
  result.is_muted = item.is_muted;
  if (item.kind == TextItem::conversation) return result;
  encoder.encode(item.text, item.kind == TextItem::document ? are_tokens : are_text, result.tokens);
  if (item.kind == TextItem::document) return result;
  result.is_learned.resize(result.tokens.size(), false);
  encoder.encode(item.answer, are_text, result.tokens, !item.text.empty());
  result.is_learned.resize(result.tokens.size(), !item.is_muted);
  return result;
}

// A line break often lies before a document's own start token, or after its end token.
void TextCodec::remove_start_and_end(std::vector<int>& tokens) const {
  const auto is_visible = [&](int token) { return !trimmed(tokenizer_.decode({&token, 1})).empty(); };
  const std::vector<int>& start = tokenizer_.start_tokens();
  const auto first = std::ranges::find_if(tokens, is_visible);
  if (const auto [wanted, given] = std::mismatch(start.begin(), start.end(), first, tokens.end());
      wanted == start.end() && !start.empty())
    tokens.erase(tokens.begin(), given);
  if (const auto last = std::find_if(tokens.rbegin(), tokens.rend(), is_visible);
      last != tokens.rend() && *last == end_token_)
    tokens.erase(last.base() - 1, tokens.end());
}

void TextCodec::add_start_and_end(TokenizedItem& item, DataRules rules) const {
  if (item.kind == TextItem::conversation) return;
  if (item.kind == TextItem::document && rules >= DataRules::version_3) remove_start_and_end(item.tokens);
  const std::vector<int>& start = tokenizer_.start_tokens();
  item.tokens.insert(item.tokens.begin(), start.begin(), start.end());
  if (end_token_) item.tokens.push_back(*end_token_);
  if (item.kind == TextItem::document) return;
  item.is_learned.insert(item.is_learned.begin(), start.size(), false);
  item.is_learned.resize(item.tokens.size(), !item.is_muted);
}

std::vector<int> TextCodec::encode_prompt(const TextItem& prompt) const {
  Tokenizer::Encoder encoder(tokenizer_);
  if (prompt.kind == TextItem::conversation) return chat().encode(prompt.chat, true, encoder).tokens;
  std::vector<int> tokens = tokenizer_.start_tokens();
  encoder.encode(prompt.text, are_text, tokens);
  if (tokens.empty() && end_token_) tokens.push_back(*end_token_);  // A new document follows that token.
  return tokens;
}

// As in transformers, config.json names the end tokens only if there is no generation_config.json.
std::vector<std::vector<int>> TextCodec::endings(bool is_chat) const {
  std::vector<std::vector<int>> result;
  if (end_token_) result.push_back({*end_token_});
  for (const Json& id : (rule_.generation_config.empty() ? rule_.token_ids : rule_.generation_config)
                            .value("eos_token_id", Json())) {
    if (id.is_number_unsigned() && id < tokenizer_.size()) result.push_back({id.get<int>()});
  }
  if (is_chat)
    Tokenizer::Encoder(tokenizer_).encode(chat().end_mark(), are_tokens, result.emplace_back(), true);
  std::erase(result, std::vector<int>());
  return result;
}

std::vector<int> TextCodec::untrained_marks() const {
  const std::optional<int> end_mark = tokenizer_.find_added(chat().end_mark());
  if (!end_mark || std::ranges::count(endings(false), std::vector{*end_mark}) > 0) return {};
  std::set<int> marks = tokenizer_.find_added_in(
      rule_.uses_template() ? rule_.chat_template + rule_.tool_template : template_of_built_in_format(rule_));
  marks.insert(*end_mark);
  return {marks.begin(), marks.end()};
}

}  // namespace gputrain
