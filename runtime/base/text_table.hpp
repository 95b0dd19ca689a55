// Formats rows of text as left-aligned columns.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "runtime/base/text.hpp"

namespace gputrain {

using Row = std::vector<std::string>;

inline std::string format_table(const std::vector<Row>& rows) {
  // The later bytes of a character in UTF-8 take no column.
  const auto width_of = [](const std::string& text) -> std::size_t {
    return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xc0) != 0x80; });
  };
  std::vector<std::size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  std::string text;
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      text += printable(row[i]);
      text += i + 1 < row.size() ? std::string(widths[i] - width_of(row[i]) + 2, ' ') : "\n";
    }
  }
  return text;
}

}  // namespace gputrain
