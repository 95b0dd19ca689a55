// Small helpers for reading and writing what people type and read.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gputrain {

std::string lowercase(std::string_view text);
std::string_view trimmed(std::string_view text);
// Keeps empty parts.
std::vector<std::string> split(std::string_view text, char separator);

// Empty unless all of `text` is one number.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value{};
  const auto result = std::from_chars(text.data(), text.data() + text.size(), value);
  return result.ec == std::errc{} && result.ptr == text.data() + text.size() ? std::optional(value)
                                                                             : std::nullopt;
}

// The option with the fewest edits from `word`.
std::string nearest(std::string_view word, const std::vector<std::string>& options);

// "a", "a or b", "a, b or c".
std::string listed(const std::vector<std::string>& items, std::string_view conjunction);
// The first dozen as lines, and how many more there are.
std::string first_lines(const std::vector<std::string>& lines);
std::string counted(std::int64_t count, std::string_view noun);
std::string human_bytes(double bytes);
std::string human_duration(double seconds);

// With control characters replaced, so that text from files and other programs cannot steer a terminal.
std::string printable(std::string_view text);

}  // namespace gputrain
