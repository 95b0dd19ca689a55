// Encodes and decodes. tokenizer_json.cpp reads the file.
#include "runtime/kinds/text/tokenizer/tokenizer.hpp"

#include <algorithm>

#include "runtime/base/unicode.hpp"

namespace gputrain {

std::string with_space_marks(std::string_view text) {
  std::string marked;
  for (const char byte : text) byte == ' ' ? marked += space_mark : marked += byte;
  return marked;
}

Tokenizer::Tokenizer() : is_byte_level_(true) {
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
  for (const AddedTokens* added : {&marks_, &added_after_normalizing_}) {
    if (const auto found = added->by_name.find(name); found != added->by_name.end()) return found->second.id;
  }
  return std::nullopt;
}

// Some vocabularies add runs of spaces as tokens, which a template has only as its indentation.
std::set<int> Tokenizer::find_added_in(std::string_view text) const {
  std::set<int> tokens;
  for (const AddedTokens* added : {&added_, &added_after_normalizing_}) {
    for (const auto& [name, token] : added->by_name) {
      if (name.find_first_not_of(" \t\r\n") != std::string::npos && text.find(name) != std::string_view::npos)
        tokens.insert(token.id);
    }
  }
  return tokens;
}

std::optional<std::string> Tokenizer::find_special_in(std::string_view text) const {
  std::optional<std::string> name;
  const auto remember = [&](const TextSpan& span) {
    if (!name) name = text.substr(span.begin, span.end - span.begin);
    return false;
  };
  marks_.cut(text, remember, [](const TextSpan& /*span*/, int /*token*/) {});
  return name;
}

void Tokenizer::AddedTokens::add(const std::string& name, const AddedToken& token) {
  by_name[name] = token;
  lengths.insert(name.size());
  first_bytes.set(static_cast<unsigned char>(name.front()));
}

// Of the names that start at one place, the longest counts.
void Tokenizer::AddedTokens::cut(std::string_view text, const IsToken& is_token,
                                 const std::function<void(const TextSpan&, int)>& visit) const {
  std::size_t begin = 0;
  for (std::size_t at = 0; at < text.size();) {
    auto found = by_name.end();
    if (first_bytes[static_cast<unsigned char>(text[at])]) {
      for (auto length = lengths.begin(); length != lengths.end() && found == by_name.end(); ++length)
        found = by_name.find(text.substr(at, *length));
    }
    const TextSpan name{at, at + (found == by_name.end() ? 1 : found->first.size())};
    at = name.end;
    if (found == by_name.end() || (found->second.is_special && !is_token(name))) continue;
    const AddedToken& token = found->second;
    const std::string_view before = text.substr(begin, name.begin - begin);
    visit({begin, begin + (token.strips_left ? without_trailing_space(before) : before).size()}, -1);
    visit(name, token.id);
    begin = at = token.strips_right ? text.size() - without_leading_space(text.substr(at)).size() : at;
  }
  visit({begin, text.size()}, -1);
}

std::string Tokenizer::normalized(std::string_view text, bool gets_prefix) const {
  std::string result = composes_ ? composed(text) : std::string(text);
  if (replaces_spaces_) result = with_space_marks(result);
  if (gets_prefix && prefix_ == Prefix::even_before_a_space) result.insert(0, space_mark);
  return result;
}

void Tokenizer::Encoder::encode(std::string_view text, Specials specials, std::vector<int>& tokens,
                                bool continues) {
  tokenizer_.added_.cut(
      text, [&](const TextSpan& /*name*/) { return specials == Specials::are_tokens; },
      [&](const TextSpan& span, int token) {
        if (token >= 0) return tokens.push_back(token);
        const Place place = span.begin > 0 ? Place::follows_token
                            : continues    ? Place::continues_text
                                           : Place::starts_text;
        encode_stretch(text.substr(span.begin, span.end - span.begin), specials, place, tokens);
      });
}

std::vector<bool> Tokenizer::Encoder::encode_spans(std::string_view text, const IsToken& is_token,
                                                   const std::vector<TextSpan>& spans,
                                                   std::vector<int>& tokens) {
  std::vector<bool> marks(tokens.size());
  auto next = spans.begin();
  tokenizer_.marks_.cut(text, is_token, [&](const TextSpan& piece, int token) {
    while (next != spans.end() && next->end <= piece.begin) ++next;
    std::vector<TextSpan> within;
    for (auto span = next; span != spans.end() && span->begin < piece.end; ++span) {
      const TextSpan shared{std::max(span->begin, piece.begin), std::min(span->end, piece.end)};
      if (shared.begin < shared.end) within.push_back({shared.begin - piece.begin, shared.end - piece.begin});
    }
    if (token < 0)
      return mark_stretch(text.substr(piece.begin, piece.end - piece.begin),
                          piece.begin > 0 ? Place::follows_token : Place::starts_text, within, tokens, marks);
    tokens.push_back(token);
    marks.push_back(!within.empty());
  });
  return marks;
}

// Normalising may change the length of a text, so places are compared in the text that the tokens spell.
void Tokenizer::Encoder::mark_stretch(std::string_view text, Place place, const std::vector<TextSpan>& spans,
                                      std::vector<int>& tokens, std::vector<bool>& marks) {
  const std::size_t first = tokens.size();
  encode_stretch(text, Specials::are_text, place, tokens);
  marks.resize(tokens.size());
  if (spans.empty()) return;
  const std::string spelling = tokenizer_.decode(std::span(tokens).subspan(first));
  const bool spells_the_text = spelling.ends_with(text);
  const auto spelt_length = [&](std::size_t end) {
    if (end == 0) return end;
    if (spells_the_text || end == text.size()) return spelling.size() - (text.size() - end);
    std::vector<int> start;
    const std::int64_t dropped = dropped_bytes_;
    encode_stretch(text.substr(0, end), Specials::are_text, place, start);
    dropped_bytes_ = dropped;
    return tokenizer_.decode(start).size();
  };
  std::size_t index = first;
  std::size_t at = 0;  // Where the token at `index` starts.
  for (const TextSpan& span : spans) {
    for (const TextSpan spelt{spelt_length(span.begin), spelt_length(span.end)};
         index < tokens.size() && at < spelt.end; ++index) {
      at += tokenizer_.spellings_[tokens[index]].size();
      marks[index] = at > spelt.begin;
    }
  }
}

// Encodes text that lies between the added tokens that are found before normalising.
void Tokenizer::Encoder::encode_stretch(std::string_view text, Specials specials, Place place,
                                        std::vector<int>& tokens) {
  if (text.empty()) return;
  const std::string normalized = tokenizer_.normalized(text, place != Place::continues_text);
  tokenizer_.added_after_normalizing_.cut(
      normalized, [&](const TextSpan& /*name*/) { return specials == Specials::are_tokens; },
      [&](const TextSpan& span, int token) {
        if (token >= 0) return tokens.push_back(token);
        const std::string_view rest = std::string_view(normalized).substr(span.begin, span.end - span.begin);
        if (!tokenizer_.has_metaspace_ || rest.empty()) return split_into_words(rest, 0, tokens);
        const Place own = span.begin > 0 ? Place::follows_token : place;
        const bool gets_prefix = tokenizer_.prefix_ == Prefix::always
                                     ? own != Place::continues_text
                                     : tokenizer_.prefix_ == Prefix::first && own == Place::starts_text;
        std::string marked = with_space_marks(rest);
        if (gets_prefix && !marked.starts_with(space_mark)) marked.insert(0, space_mark);
        split_into_words(marked, 0, tokens);
      });
}

void Tokenizer::Encoder::split_into_words(std::string_view text, std::size_t stage,
                                          std::vector<int>& tokens) {
  if (text.empty()) return;
  std::string with_space;
  if (stage == tokenizer_.stage_with_prefix_space_ && !text.starts_with(' '))
    text = with_space = " " + std::string(text);
  if (stage == tokenizer_.patterns_.size())
    return tokenizer_.is_byte_level_ ? encode_word(text, tokens) : split_at_spaces(text, tokens);
  tokenizer_.patterns_[stage].split(
      text, [&](std::string_view piece) { split_into_words(piece, stage + 1, tokens); });
}

// A tokenizer of characters may take a whole text as one word. Cutting it where no token could reach across
// gives the same tokens, and words that can be remembered.
void Tokenizer::Encoder::split_at_spaces(std::string_view text, std::vector<int>& tokens) {
  std::size_t begin = 0;
  for (std::size_t at = text.find(space_mark, 1); at != std::string::npos;
       at = text.find(space_mark, at + 1)) {
    if (!tokenizer_.cuts_at_every_space_ &&
        tokenizer_.joins_next_space_[static_cast<unsigned char>(text[at - 1])])
      continue;
    encode_word(text.substr(begin, at - begin), tokens);
    begin = at;
  }
  encode_word(text.substr(begin), tokens);
}

std::vector<int> Tokenizer::Encoder::symbols_of(std::string_view word) const {
  std::vector<int> symbols;
  for (std::size_t at = 0; at < word.size();) {
    const std::string_view character =
        word.substr(at, tokenizer_.is_byte_level_ ? word.size() : character_size(word[at]));
    at += character.size();
    if (const auto known = tokenizer_.characters_.find(std::string(character));
        known != tokenizer_.characters_.end()) {
      symbols.push_back(known->second);
      continue;
    }
    for (const unsigned char byte : character) symbols.push_back(tokenizer_.byte_tokens_[byte]);
  }
  return symbols;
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
    std::vector<int> symbols = symbols_of(word);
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
