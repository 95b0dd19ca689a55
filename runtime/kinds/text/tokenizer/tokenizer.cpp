// Encodes and decodes. tokenizer_json.cpp reads the file.
#include "runtime/kinds/text/tokenizer/tokenizer.hpp"

#include <algorithm>

#include "runtime/base/unicode.hpp"

namespace gputrain {

Tokenizer::Tokenizer() {
  for (int byte = 0; byte < std::ssize(byte_tokens_); ++byte) {
    byte_tokens_[byte] = byte;
    spellings_.emplace_back(1, static_cast<char>(byte));
  }
}

std::string Tokenizer::decode(std::span<const int> tokens) const {
  std::string bytes;
  for (const int token : tokens) bytes += token >= 0 && token < size() ? spellings_[token] : "";
  return bytes;
}

std::optional<int> Tokenizer::find_added(const std::string& name) const {
  for (const AddedTokens* added : {&added_, &added_after_composing_}) {
    if (const auto found = added->by_name.find(name); found != added->by_name.end()) return found->second.id;
  }
  return std::nullopt;
}

// Of the names that start at one place, the longest counts.
void Tokenizer::AddedTokens::cut(std::string_view text, Specials specials, std::vector<int>& tokens,
                                 const std::function<void(std::string_view)>& encode) const {
  for (std::size_t at = 0; at < text.size();) {
    auto found = by_name.end();
    if (first_bytes[static_cast<unsigned char>(text[at])]) {
      for (auto length = lengths.begin(); length != lengths.end() && found == by_name.end(); ++length)
        found = by_name.find(text.substr(at, *length));
    }
    if (found == by_name.end() || (found->second.is_special && specials == Specials::are_text)) {
      at += found == by_name.end() ? 1 : found->first.size();
      continue;
    }
    const auto& [name, token] = *found;
    encode(token.strips_left ? without_trailing_space(text.substr(0, at)) : text.substr(0, at));
    tokens.push_back(token.id);
    text.remove_prefix(std::exchange(at, 0) + name.size());
    if (token.strips_right) text = without_leading_space(text);
  }
  encode(text);
}

void Tokenizer::Encoder::encode(std::string_view text, Specials specials, std::vector<int>& tokens) {
  tokenizer_.added_.cut(text, specials, tokens, [&](std::string_view stretch) {
    const std::string normalized = tokenizer_.composes_ ? composed(stretch) : std::string(stretch);
    tokenizer_.added_after_composing_.cut(normalized, specials, tokens,
                                          [&](std::string_view rest) { split_into_words(rest, 0, tokens); });
  });
}

void Tokenizer::Encoder::split_into_words(std::string_view text, std::size_t stage,
                                          std::vector<int>& tokens) {
  if (text.empty()) return;
  std::string with_space;
  if (stage == tokenizer_.stage_with_prefix_space_ && !text.starts_with(' '))
    text = with_space = " " + std::string(text);
  if (stage == tokenizer_.patterns_.size()) return encode_word(text, tokens);
  tokenizer_.patterns_[stage].split(
      text, [&](std::string_view piece) { split_into_words(piece, stage + 1, tokens); });
}

void Tokenizer::Encoder::encode_word(std::string_view word, std::vector<int>& tokens) {
  constexpr std::size_t max_known_words = 1 << 17;
  constexpr std::size_t max_known_length = 64;
  std::string key(word);
  if (const auto known = known_words_.find(key); known != known_words_.end())
    return static_cast<void>(tokens.insert(tokens.end(), known->second.begin(), known->second.end()));
  const std::ptrdiff_t first = std::ssize(tokens);
  if (const auto whole = tokenizer_.whole_words_.find(key); whole != tokenizer_.whole_words_.end()) {
    tokens.push_back(whole->second);
  } else {
    std::vector<int> symbols(word.size());
    std::ranges::transform(word, symbols.begin(),
                           [&](unsigned char byte) { return tokenizer_.byte_tokens_[byte]; });
    const auto dropped = static_cast<std::int64_t>(std::erase(symbols, -1));
    dropped_bytes_ += dropped;
    tokenizer_.merges_.apply(symbols, tokens);
    if (dropped > 0) return;  // A word that is remembered would not be counted again.
  }
  if (known_words_.size() == max_known_words) known_words_.clear();
  if (word.size() <= max_known_length)
    known_words_.emplace(std::move(key), std::vector(tokens.begin() + first, tokens.end()));
}

}  // namespace gputrain
