// Helpers that parse what users type, and format messages for them.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gputrain {

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }

std::string lowercase(std::string_view text);
std::string_view trimmed(std::string_view text);
// Splits at every separator, and keeps empty parts.
std::vector<std::string> split(std::string_view text, char separator);

// Returns nothing unless the whole of `text` is one number.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value{};
  const auto result = std::from_chars(text.data(), text.data() + text.size(), value);
  return result.ec == std::errc{} && result.ptr == text.data() + text.size() ? std::optional(value)
                                                                             : std::nullopt;
}

// Returns the option that is spelt most like `word`, for "did you mean" messages.
std::string nearest(std::string_view word, const std::vector<std::string>& options);

// Returns "did you mean 'X'?" if an option is close enough to be what was meant, and otherwise `advice`.
std::string did_you_mean(std::string_view word, const std::vector<std::string>& options,
                         const std::string& advice);

// Joins items as a sentence would: "a", "a or b", "a, b or c".
std::string listed(const std::vector<std::string>& items, std::string_view conjunction);
// Joins items with "and". A long list is cut short: "a, b and 98 more".
std::string listed_briefly(std::vector<std::string> items, std::size_t max_items = 5);
// Joins the first 12 lines, and adds "and N more" if there are others.
std::string first_lines(const std::vector<std::string>& lines);
// Returns a count with its noun in the right number: "1 row", "2 rows", "2 classes".
std::string counted(std::int64_t count, std::string_view noun);
// Returns text such as "512 bytes", "40 MiB" or "1.5 GiB".
std::string human_bytes(double bytes);
std::string human_bytes(std::integral auto bytes) { return human_bytes(static_cast<double>(bytes)); }
// Returns text such as "2.5s", "3m05s" or "1h20m".
std::string human_duration(double seconds);

// Writes tabs and line breaks as \t, \n and \r, and other control characters as '?'. Text from files and
// other programs then cannot send escape sequences to a terminal.
std::string printable(std::string_view text);
// Does the same, but keeps tabs and line feeds.
std::string printable_lines(std::string_view text);

}  // namespace gputrain
