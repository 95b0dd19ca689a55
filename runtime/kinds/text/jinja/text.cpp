#include "runtime/kinds/text/jinja/text.hpp"

#include <fmt/format.h>
#include <utf8proc.h>

#include <array>
#include <cstring>

namespace gputrain::jinja {
namespace {

constexpr std::size_t unlimited = SIZE_MAX;
thread_local std::size_t steps_left = unlimited;
thread_local std::size_t max_text_bytes = unlimited;

void spend_on_bytes(std::size_t bytes) { Budget::spend(1 + bytes / 8); }

void check_growth(const Text& text, std::size_t added) {
  if (text.size() + added > max_text_bytes)
    fail("makes a text that is longer than the limit of 1 MiB and 16 times the conversation");
  spend_on_bytes(added);
}

Character character_at(std::string_view text, std::size_t at) {
  std::int32_t code = 0;
  const auto size = utf8proc_iterate(reinterpret_cast<const std::uint8_t*>(text.data()) + at,
                                     static_cast<utf8proc_ssize_t>(text.size() - at), &code);
  if (size < 1) fail("has text that is not UTF-8");
  return {code, at, at + size};
}

Character character_before(std::string_view text, std::size_t end) {
  std::size_t begin = end - 1;
  while (begin > 0 && (text[begin] & 0xc0) == 0x80) --begin;
  return character_at(text, begin);
}

bool has_case(std::int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

// Some letters become several, as ß becomes SS. With `is_title`, only the first of those is a capital.
std::string capital_of(std::int32_t code, bool is_title) {
  std::array<std::int32_t, 4> folded{};
  const auto count = utf8proc_decompose_char(code, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count < 2 || utf8proc_isupper(code) != 0)
    return utf8_of(is_title ? utf8proc_totitle(code) : utf8proc_toupper(code));
  std::string letters;
  for (int i = 0; i < count; ++i)
    letters += utf8_of(i > 0 && is_title ? folded[i] : utf8proc_toupper(folded[i]));
  return letters;
}

bool is_printable(std::int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

// Appends each character of the text, or the replacement that `respell` returns for it if that is not empty.
void append_respelled(const Text& text, const auto& respell, Text& output) {
  std::size_t copied = 0;
  for (std::size_t at = 0; at < text.size();) {
    const Character character = character_at(text.bytes, at);
    if (const std::string replacement = respell(character.code); !replacement.empty()) {
      output.append(text.part(copied, at));
      output.append(replacement, text.origins[at]);
      copied = character.end;
    }
    at = character.end;
  }
  output.append(text.part(copied, text.size()));
}

// `plain` has characters, and `letters` has what follows the backslash for each of them.
std::string short_escape(std::int32_t code, std::string_view plain, std::string_view letters) {
  const std::size_t index = code < 0x80 ? plain.find(static_cast<char>(code)) : std::string::npos;
  return index == std::string::npos ? "" : std::string{'\\', letters[index]};
}

}  // namespace

void fail(const std::string& problem) { throw Failure(problem); }
void fail_as_lacking(const std::string& construct) { fail("uses " + construct + ", which gputrain lacks"); }

Budget::Budget(std::size_t input_bytes) {
  steps_left = 20'000'000 + 16 * input_bytes;
  max_text_bytes = (1 << 20) + 16 * input_bytes;
}

Budget::~Budget() { steps_left = max_text_bytes = unlimited; }

void Budget::spend(std::size_t steps) {
  if (steps_left == unlimited) return;
  if (steps > steps_left) fail("takes more than the limit of 20 million steps");
  steps_left -= steps;
}

Text Text::part(std::size_t begin, std::size_t end) const {
  spend_on_bytes(end - begin + 32);
  Text result;
  result.bytes = bytes.substr(begin, end - begin);
  result.origins = origins.substr(begin, end - begin);
  result.is_markup = is_markup;
  return result;
}

void Text::append(std::string_view text, Origin origin) {
  check_growth(*this, text.size());
  bytes += text;
  origins.append(text.size(), origin);
}

void Text::append(const Text& other) {
  check_growth(*this, other.size());
  bytes += other.bytes;
  origins += other.origins;
}

std::vector<Character> characters_of(std::string_view text) {
  Budget::spend(text.size());
  std::vector<Character> characters;
  for (std::size_t at = 0; at < text.size(); at = characters.back().end)
    characters.push_back(character_at(text, at));
  return characters;
}

std::string utf8_of(std::int32_t code) {
  if (!utf8proc_codepoint_valid(code)) fail_as_lacking(fmt::format("the character {:#x}", code));
  std::array<std::uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data())};
}

bool is_space(std::int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return (code >= '\t' && code <= '\r') || (code >= 0x1c && code <= 0x1f) || code == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

std::size_t find_part(std::string_view text, std::string_view part, std::size_t start) {
  if (part.empty()) return start;
  const auto* found =
      static_cast<const char*>(memmem(text.data() + start, text.size() - start, part.data(), part.size()));
  spend_on_bytes((found != nullptr ? found - text.data() : text.size()) - start + part.size());
  return found != nullptr ? found - text.data() : std::string::npos;
}

Text strip(const Text& text, bool left, bool right, const std::optional<std::string>& characters) {
  const auto goes = [&](const Character& character) {
    Budget::spend(1);
    return characters ? find_part(*characters, utf8_of(character.code)) != std::string::npos
                      : is_space(character.code);
  };
  std::size_t begin = 0;
  std::size_t end = text.size();
  while (left && begin < end && goes(character_at(text.bytes, begin)))
    begin = character_at(text.bytes, begin).end;
  while (right && begin < end && goes(character_before(text.bytes, end)))
    end = character_before(text.bytes, end).begin;
  return text.part(begin, end);
}

std::vector<Text> split_text(const Text& text, const std::optional<std::string>& separator,
                             std::int64_t limit) {
  if (separator == "") fail_as_lacking("an empty separator");
  std::vector<Text> parts;
  std::size_t begin = 0;
  if (separator) {
    for (std::size_t at = 0;
         std::ssize(parts) != limit && (at = find_part(text.bytes, *separator, begin)) != std::string::npos;
         begin = at + separator->size())
      parts.push_back(text.part(begin, at));
  } else {
    for (const Character& character : characters_of(text.bytes)) {
      if (!is_space(character.code)) continue;
      if (begin < character.begin && std::ssize(parts) == limit) break;
      if (begin < character.begin) parts.push_back(text.part(begin, character.begin));
      begin = character.end;
    }
  }
  if (separator || begin < text.size()) parts.push_back(text.part(begin, text.size()));
  return parts;
}

std::vector<Text> split_lines(const Text& text) {
  constexpr std::u32string_view line_breaks = U"\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029";
  std::vector<Text> lines;
  std::size_t begin = 0;
  for (const Character& character : characters_of(text.bytes)) {
    if (character.begin < begin || line_breaks.find(character.code) == std::string::npos) continue;
    lines.push_back(text.part(begin, character.begin));
    begin = character.end + (text.bytes.compare(character.begin, 2, "\r\n") == 0 ? 1 : 0);
  }
  if (begin < text.size()) lines.push_back(text.part(begin, text.size()));
  return lines;
}

Text join(const std::vector<Text>& parts, const Text& separator) {
  Text joined;
  for (const Text& part : parts) {
    if (&part != parts.data()) joined.append(separator);
    joined.append(part);
  }
  return joined;
}

Text escape_html(const Text& text) {
  Text escaped;
  const auto respell = [&](std::int32_t code) -> std::string {
    if (text.is_markup) return "";
    if (code == '"' || code == '\'') return fmt::format("&#{};", code);
    return code == '&' ? "&amp;" : code == '<' ? "&lt;" : code == '>' ? "&gt;" : "";
  };
  append_respelled(text, respell, escaped);
  escaped.is_markup = true;
  return escaped;
}

Text change_case(const Text& text, Case wanted) {
  const std::vector<Character> characters = characters_of(text.bytes);
  Text changed;
  changed.is_markup = text.is_markup;
  for (std::size_t i = 0; i < characters.size(); ++i) {
    const std::int32_t code = characters[i].code;
    const bool is_in_word = i > 0 && has_case(characters[i - 1].code);
    const bool ends_word = is_in_word && (i + 1 == characters.size() || !has_case(characters[i + 1].code));
    const bool is_capital = wanted == Case::upper || (wanted == Case::capitalize && i == 0) ||
                            (wanted == Case::title && !is_in_word);
    changed.append(is_capital                  ? capital_of(code, wanted != Case::upper)
                   : code == U'Σ' && ends_word ? "ς"
                   : code == U'İ'              ? "i\u0307"
                                               : utf8_of(utf8proc_tolower(code)),
                   text.origins[characters[i].begin]);
  }
  return changed;
}

void append_repr(const Text& text, Text& output) {
  const auto has = [&](const char* quote) { return find_part(text.bytes, quote) != std::string::npos; };
  const std::string quote = has("'") && !has("\"") ? "\"" : "'";
  const auto respell = [&](std::int32_t code) {
    std::string escape = short_escape(code, "\\\n\r\t" + quote, "\\nrt" + quote);
    if (!escape.empty() || is_printable(code)) return escape;
    return fmt::format(fmt::runtime(code < 0x100     ? "\\x{:02x}"
                                    : code < 0x10000 ? "\\u{:04x}"
                                                     : "\\U{:08x}"),
                       code);
  };
  output.append(quote);
  append_respelled(text, respell, output);
  output.append(quote);
}

void append_json(const Text& text, bool only_ascii, Text& output) {
  const auto respell = [&](std::int32_t code) {
    std::string escape = short_escape(code, "\"\\\n\r\t\b\f", "\"\\nrtbf");
    if (!escape.empty() || (code >= ' ' && (code < 0x7f || !only_ascii))) return escape;
    return code < 0x10000 ? fmt::format("\\u{:04x}", code)
                          : fmt::format("\\u{:04x}\\u{:04x}", 0xd7c0 + (code >> 10), 0xdc00 + (code & 0x3ff));
  };
  output.append("\"");
  append_respelled(text, respell, output);
  output.append("\"");
}

}  // namespace gputrain::jinja
