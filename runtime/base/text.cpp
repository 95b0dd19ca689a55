#include "runtime/base/text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace gputrain {
namespace {

// Returns the Levenshtein distance.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      diagonal = std::exchange(
          row[j], std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter == to[j - 1] ? 0 : 1)}));
    }
  }
  return row.back();
}

}  // namespace

std::string lowercase(std::string_view text) {
  std::string result(text);
  for (char& letter : result)
    letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return result;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  const std::size_t first = text.find_first_not_of(blanks);
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  for (const char letter : text) {
    if (letter == separator) {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  return parts;
}

std::string nearest(std::string_view word, const std::vector<std::string>& options) {
  const std::string typed = lowercase(word.substr(0, 100));
  // The distance is divided by the length. Otherwise the shortest option would win whenever none is close.
  return *std::ranges::min_element(options, {}, [&](const std::string& option) {
    return static_cast<double>(edit_distance(typed, lowercase(option))) /
           static_cast<double>(std::max(typed.size(), option.size()));
  });
}

std::string did_you_mean(std::string_view word, const std::vector<std::string>& options,
                         const std::string& advice) {
  if (options.empty()) return advice;
  const std::string option = nearest(word, options);
  const std::string typed = lowercase(word.substr(0, 100));
  const bool is_close =
      2 * edit_distance(typed, lowercase(option)) <= std::max(typed.size(), option.size()) ||
      (typed.size() >= 3 && lowercase(option).find(typed) != std::string::npos);
  return is_close ? fmt::format("did you mean '{}'?", printable(option)) : advice;
}

std::string listed(const std::vector<std::string>& items, std::string_view conjunction) {
  if (items.size() < 2) return items.empty() ? "" : items.front();
  return fmt::format("{} {} {}", fmt::join(items.begin(), items.end() - 1, ", "), conjunction, items.back());
}

std::string listed_briefly(std::vector<std::string> items, std::size_t max_items) {
  if (const std::size_t count = items.size(); count > max_items) {
    items.resize(max_items);
    items.back() = fmt::format("{} more", count - (max_items - 1));
  }
  return listed(items, "and");
}

std::string first_lines(const std::vector<std::string>& lines) {
  const std::ptrdiff_t shown = std::min<std::ptrdiff_t>(std::ssize(lines), 12);
  const std::ptrdiff_t more = std::ssize(lines) - shown;
  return fmt::format("{}{}", fmt::join(lines.begin(), lines.begin() + shown, "\n"),
                     more > 0 ? fmt::format("\nand {} more", more) : "");
}

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : noun.ends_with('s') ? "es" : "s");
}

std::string human_bytes(double bytes) {
  if (bytes < 0x1p20) return fmt::format("{:.0f} bytes", bytes);
  return bytes < 0x1p30 ? fmt::format("{:.0f} MiB", bytes / 0x1p20)
                        : fmt::format("{:.1f} GiB", bytes / 0x1p30);
}

std::string human_duration(double seconds) {
  if (seconds < 9.95) return fmt::format("{:.1f}s", seconds);
  const std::int64_t whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{}s", whole);
  return whole < 3600 ? fmt::format("{}m{:02}s", whole / 60, whole % 60)
                      : fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
}

std::string printable(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    const bool is_control = static_cast<unsigned char>(letter) < ' ' || letter == 0x7f;
    if (letter == '\t' || letter == '\n' || letter == '\r') {
      result += letter == '\t' ? "\\t" : letter == '\n' ? "\\n" : "\\r";
    } else {
      result += is_control ? '?' : letter;
    }
  }
  return result;
}

std::string printable_lines(std::string_view text) {
  std::string result;
  for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    end = std::min(text.find_first_of("\n\t", begin), text.size());
    result += printable(text.substr(begin, end - begin)).append(text.substr(end, 1));
  }
  return result;
}

}  // namespace gputrain
