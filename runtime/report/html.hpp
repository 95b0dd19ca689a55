// The frame of an HTML page, and the encodings of text and bytes in it.
#pragma once

#include <fmt/format.h>

#include <array>
#include <string>

#include "runtime/base/text.hpp"

namespace gputrain {

// These can be told apart on a light and on a dark page.
inline constexpr std::array line_colours{"#2563eb", "#d9480f", "#2b8a3e", "#ae3ec9",
                                         "#0c8599", "#c2255c", "#a67c00", "#74808c"};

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

inline constexpr const char* page_style = R"(
:root { color-scheme: light dark }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { overflow-wrap: anywhere }
h2 { margin-top: 2rem; border-bottom: 1px solid #8884 }
pre { white-space: pre-wrap; overflow-wrap: anywhere }
table { border-collapse: collapse; display: block; overflow-x: auto; margin: 1rem 0 }
th, td { padding: .2rem .6rem; text-align: left }
.matrix td { text-align: center; border: 1px solid #8882 }
.matrix thead th { writing-mode: vertical-rl; rotate: 180deg }
figure { display: inline-block; margin: 0 1rem 1rem 0; vertical-align: top; max-width: 100% }
svg { max-width: 100%; font-size: 11px; fill: currentColor }
.mistake { width: 144px; font-size: 13px; overflow-wrap: anywhere }
.mistake.map { width: 296px }
.mistake img { width: 144px; image-rendering: pixelated }
.samples td { vertical-align: top; width: 33%; border-top: 1px solid #8882 }
.runs td { border-top: 1px solid #8882; white-space: nowrap; min-width: 30px }
meter { width: 16rem }
)";

// Returns a whole page, which can run no script and load nothing. The title is text, and the body is HTML.
inline std::string html_page(const std::string& title, const std::string& body) {
  return fmt::format(
      "<!doctype html>\n<html lang=en><meta charset=utf-8><meta name=viewport content=\"width=device-width\">"
      "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; img-src data:; style-src "
      "'unsafe-inline'\"><title>{0}</title><style>{1}</style>\n<h1>{0}</h1>{2}</html>\n",
      escape_html(title), page_style, body);
}

}  // namespace gputrain
