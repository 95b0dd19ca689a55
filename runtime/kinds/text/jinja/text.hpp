// The strings of a template, with the operations that Python has for them, and the limits on a rendering.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace gputrain::jinja {

// The message of a Failure goes on after a line's name, as in "divides by zero".
struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

[[noreturn]] void fail(const std::string& problem);
[[noreturn]] void fail_as_lacking(const std::string& construct);

// While a Budget exists, it limits the steps that its thread takes and the length of the strings it makes.
class Budget {
 public:
  explicit Budget(std::size_t input_bytes);
  Budget(const Budget&) = delete;
  ~Budget();

  static void spend(std::size_t steps);
};

// An Origin is a number by which the caller knows a part of its input. The template's own text has 0.
using Origin = char32_t;
// The first of these is added to the origin of every byte that a {% generation %} block writes, and the
// second to that of its first byte.
constexpr Origin generated_flag = 1U << 31, starts_block_flag = 1U << 30;
constexpr Origin without_flags(Origin origin) { return origin & (starts_block_flag - 1); }

// Text is UTF-8 in which each byte remembers where it came from.
struct Text {
  std::string bytes;
  std::u32string origins;
  bool is_markup = false;  // The filter `safe` sets this. Text that is added to markup is escaped for HTML.

  Text() = default;
  explicit Text(std::string_view text, Origin origin = 0) { append(text, origin); }

  std::size_t size() const { return bytes.size(); }
  Text part(std::size_t begin, std::size_t end) const;
  void append(std::string_view text, Origin origin = 0);
  void append(const Text& other);
};

struct Character {
  std::int32_t code = 0;
  std::size_t begin = 0, end = 0;
};

std::vector<Character> characters_of(std::string_view text);
std::string utf8_of(std::int32_t code);
bool is_space(std::int32_t code);

// Returns std::string::npos if the text lacks the part. It takes linear time, whatever the two hold.
std::size_t find_part(std::string_view text, std::string_view part, std::size_t start = 0);

// Without `characters`, this removes white space.
Text strip(const Text& text, bool left, bool right, const std::optional<std::string>& characters = {});
// Without a separator, this splits at runs of white space. A negative `limit` allows any number of cuts.
std::vector<Text> split_text(const Text& text, const std::optional<std::string>& separator,
                             std::int64_t limit);
std::vector<Text> split_lines(const Text& text);
Text join(const std::vector<Text>& parts, const Text& separator);
Text escape_html(const Text& text);

enum class Case { lower, upper, capitalize, title };
Text change_case(const Text& text, Case wanted);

// These write the text as a literal, as Python's repr and json.dumps do.
void append_repr(const Text& text, Text& output);
void append_json(const Text& text, bool only_ascii, Text& output);

}  // namespace gputrain::jinja
