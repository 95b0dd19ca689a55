// Cuts a template into tokens.
#include <algorithm>
#include <charconv>

#include "runtime/base/text.hpp"
#include "runtime/base/unicode.hpp"
#include "runtime/kinds/text/jinja/syntax.hpp"

namespace gputrain::jinja {
namespace {

bool is_in_name(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

std::string_view without_spaces_at_end(std::string_view text) {
  return text.substr(0, strip(Text(text), false, true).size());
}

class Scanner {
 public:
  Scanner(std::string_view source, int& line) : rest_(source), line_(line) {}

  std::vector<Token> run() && {
    while (!rest_.empty()) {
      scan_data();
      if (!rest_.empty()) scan_tag();
    }
    add(Token::end_of_template, "");
    return std::move(tokens_);
  }

 private:
  void add(Token::Kind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }
  char peek(std::size_t offset = 0) const { return offset < rest_.size() ? rest_[offset] : '\0'; }

  std::string_view take(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) starts_line_ = taken.ends_with('\n');
    return taken;
  }

  bool skip(std::string_view text) { return rest_.starts_with(text) && !take(text.size()).empty(); }

  void skip_spaces() {
    while (!rest_.empty()) {
      const std::size_t size = character_size(peek());
      if (!is_space(characters_of(rest_.substr(0, size)).front().code)) return;
      take(size);
    }
  }

  // A tag with a minus sign removes the white space before it. Other statements and comments remove only the
  // indentation of their line, unless they have a plus sign.
  void scan_data() {
    std::size_t end = 0;
    while (end < rest_.size() &&
           (peek(end) != '{' || std::string_view("{%#").find(peek(end + 1)) == std::string::npos))
      ++end;
    const bool started_line = starts_line_;
    std::string_view data = take(end);
    const std::size_t last_line = data.rfind('\n') + 1;
    if (peek(2) == '-')
      data = without_spaces_at_end(data);
    else if (!rest_.empty() && peek(1) != '{' && peek(2) != '+' && (last_line > 0 || started_line) &&
             without_spaces_at_end(data.substr(last_line)).empty())
      data = data.substr(0, last_line);
    if (!data.empty()) add(Token::data, data);
  }

  void scan_tag() {
    const char kind = take(2).back();
    if (peek() == '-' || peek() == '+') take(1);
    const std::string closer = kind == '{' ? "}}" : std::string{kind, '}'};
    if (kind != '#') add(kind == '{' ? Token::output : Token::statement, "");
    // Braces that are open belong to a dictionary, so they do not close the tag.
    for (open_braces_ = 0; open_braces_ > 0 || !skip_closer(closer);) {
      if (rest_.empty()) fail("lacks the " + closer + " that ends a tag");
      if (kind == '#' || std::isspace(static_cast<unsigned char>(peek())) != 0)
        take(1);
      else
        scan_token();
    }
    if (kind != '#') add(Token::end, closer);
  }

  bool skip_closer(const std::string& closer) {
    if (skip("-" + closer)) return skip_spaces(), true;
    if (closer == "}}") return skip(closer);
    return skip("+" + closer) || skip(closer + "\n") || skip(closer);
  }

  void scan_token() {
    if (peek() == '"' || peek() == '\'') return scan_string();
    if (is_digit(peek())) return scan_number();
    if (is_in_name(peek()))
      return add(Token::name, take(std::ranges::find_if_not(rest_, is_in_name) - rest_.begin()));
    for (const char* pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (skip(pair)) return add(Token::symbol, pair);
    }
    open_braces_ += peek() == '{' ? 1 : peek() == '}' ? -1 : 0;
    add(Token::symbol, take(1));
  }

  // In `pairs.0.1`, the digits are two indices.
  void scan_number() {
    std::size_t end = 0;
    const auto pass_digits = [&](std::size_t start) {
      if (!is_digit(peek(start))) return;
      for (end = start; is_digit(peek(end)) || peek(end) == '_';) ++end;
    };
    pass_digits(0);
    if (tokens_.back().kind != Token::symbol || tokens_.back().text != ".") {
      if (peek(end) == '.') pass_digits(end + 1);
      if (peek(end) == 'e' || peek(end) == 'E')
        pass_digits(end + (peek(end + 1) == '-' || peek(end + 1) == '+' ? 2 : 1));
    }
    add(Token::number, take(end));
    std::erase(tokens_.back().text, '_');
  }

  void scan_string() {
    const std::string_view quote = take(1);
    std::string text;
    while (!skip(quote)) {
      if (rest_.empty()) fail("lacks the quote that ends a string");
      text += skip("\\") ? scan_escape() : std::string(take(1));
    }
    add(Token::string, text);
  }

  std::string scan_escape() {
    const char letter = peek();
    if (const std::size_t index = std::string_view("\\'\"abfnrtv").find(letter); index != std::string::npos)
      return take(1), std::string(1, "\\'\"\a\b\f\n\r\t\v"[index]);
    if (skip("\n")) return "";
    if (letter == 'N' || (letter & 0x80) != 0) fail_as_lacking("a backslash before N or beyond ASCII");
    const bool is_octal = letter >= '0' && letter <= '7';
    const std::size_t digits = is_octal ? 3 : skip("x") ? 2 : skip("u") ? 4 : skip("U") ? 8 : 0;
    if (digits == 0) return "\\";
    std::int32_t code = 0;
    const std::string number(rest_.substr(0, digits));
    const auto result =
        std::from_chars(number.data(), number.data() + number.size(), code, is_octal ? 8 : 16);
    if ((take(result.ptr - number.data()).size() != digits && !is_octal) || result.ec != std::errc() ||
        code < 0)
      fail("has an escape that is cut short");
    return utf8_of(code);
  }

  std::string_view rest_;
  int& line_;
  bool starts_line_ = true;
  int open_braces_ = 0;
  std::vector<Token> tokens_;
};

}  // namespace

// Every kind of line break counts as \n, and one at the very end is dropped.
std::vector<Token> scan(std::string_view source, int& line) {
  std::string text;
  for (std::size_t i = 0; i < source.size(); ++i) {
    if (!source.substr(i).starts_with("\r\n")) text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  line = 1;
  return Scanner(text, line).run();
}

}  // namespace gputrain::jinja
