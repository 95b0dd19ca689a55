#include "runtime/report/html.hpp"

namespace gputrain {
namespace {

constexpr const char* page_style = R"(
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

}  // namespace

std::string html_page(const std::string& title, const std::string& body) {
  return fmt::format(
      "<!doctype html>\n<html lang=en><meta charset=utf-8><meta name=viewport content=\"width=device-width\">"
      "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; img-src data:; style-src "
      "'unsafe-inline'\"><title>{0}</title><style>{1}</style>\n<h1>{0}</h1>{2}</html>\n",
      escape_html(title), page_style, body);
}

}  // namespace gputrain
