// The frame of an HTML page, and the encodings of text and bytes in it.
#pragma once

#include <fmt/format.h>

#include <array>
#include <string>
#include <vector>

#include "runtime/base/text.hpp"

namespace gputrain {

// These can be told apart on a light and on a dark page.
inline constexpr std::array line_colours{"#2563eb", "#d9480f", "#2b8a3e", "#ae3ec9",
                                         "#0c8599", "#c2255c", "#a67c00", "#74808c"};

// Returns a whole page, which can run no script and load nothing. The title is text, and the body is HTML.
std::string html_page(const std::string& title, const std::string& body);

// Escapes text so that it is safe between tags and in a quoted attribute.
inline std::string escape_html(std::string_view text) {
  std::string html;
  for (const char c : printable(text))
    html += std::string_view("<>&\"'").find(c) == std::string_view::npos ? std::string{c}
                                                                         : fmt::format("&#{};", int{c});
  return html;
}

// Escapes text but keeps its line breaks, for a <pre> element.
inline std::string escape_html_lines(std::string_view text) {
  std::string html;
  for (const std::string& line : split(trimmed(text), '\n')) html += escape_html(line) + "\n";
  return html;
}

inline std::string base64(std::string_view bytes) {
  constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (std::size_t at = 0; at < bytes.size(); at += 3) {
    unsigned group = 0;
    for (std::size_t i = at; i < at + 3; ++i)
      group = group << 8 | (i < bytes.size() ? static_cast<unsigned char>(bytes[i]) : 0);
    for (std::size_t i = 0; i < 4; ++i)
      text += at + i <= bytes.size() ? digits[group >> (18 - 6 * i) & 63] : '=';
  }
  return text;
}

}  // namespace gputrain
