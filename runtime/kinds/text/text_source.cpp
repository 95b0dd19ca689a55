// Reads a file as plain text, or as rows with a JSON object on each line.
#include <fmt/format.h>

#include <algorithm>
#include <regex>

#include "runtime/base/text.hpp"
#include "runtime/formats/parquet.hpp"
#include "runtime/formats/text_file.hpp"
#include "runtime/kinds/text/text_files.hpp"

namespace gputrain {
namespace {

constexpr std::size_t max_text_file_bytes = std::size_t{1} << 30;

// A file's own line breaks, be they those of Windows or of old Macs, become those that models know.
std::string read_text(const fs::path& file, const TextReading& reading) {
  std::string text = to_utf8(file, read_unpacked(file, "the text", max_text_file_bytes), reading.encoding,
                             "UTF-8", reading.is_one_file);
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  std::size_t kept = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
  }
  text.resize(kept);
  return text;
}

// Notepad adds .txt to a name. The braces and keys of such a file would be learned as text.
void check_is_no_json(const fs::path& file, std::string_view text) {
  static const std::regex row(R"re((\[\s*)?\{\s*"[^"\n]*"\s*:)re");
  static const std::regex key(R"re("(text|prompt|messages|instruction|conversations)"\s*:)re");
  const std::string start(trimmed(text.substr(0, 4096)));
  if (std::regex_search(start, row, std::regex_constants::match_continuous) &&
      (std::regex_search(start, key) || trimmed(text.substr(0, text.find('\n'))).ends_with('}')))
    throw InputError(
        fmt::format("{} holds JSON, and its name says that it is plain text\nrename it to end in .jsonl",
                    printable(file.string())));
}

// Rewrites a JSON list in place, so that each of its items is a line. The items are parsed later, in threads.
void put_items_on_lines(TextSource& source) {
  std::string& text = source.text;
  source.has_own_lines = false;
  int depth = 0;
  bool is_in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    char& c = text[i];
    // A line break stays an error within a string, and must not end the row.
    if (c == '\n') c = '\r';
    if (is_in_string && c == '\\' && text[i + 1] != '\n') ++i;
    if (c == '"') is_in_string = !is_in_string;
    if (is_in_string) continue;
    if (c == ',' && depth == 1) c = '\n';
    if ((c == '[' || c == '{') && ++depth == 1) c = ' ';
    if ((c != ']' && c != '}') || --depth > 0) continue;
    if (c == '}' || !trimmed(std::string_view(text).substr(i + 1)).empty())
      throw InputError(printable(source.file.string()) + R"( goes on after a JSON list
write one list of all rows, or an object such as {"messages": [...]} on each line)");
    return text.resize(i);
  }
  throw InputError(source.name_line_at(text.size()) +
                   " is where the JSON list breaks off, or lacks a bracket or a quote\ncopy the file again, "
                   "or mend that row");
}

}  // namespace

std::string TextSource::name_line(std::int64_t number) const {
  return fmt::format("{}, {} {},", printable(file.string()), has_own_lines ? "line" : "row", number);
}

std::string TextSource::name_line_at(std::size_t offset) const {
  return name_line(std::ranges::count(std::string_view(text).substr(0, offset), '\n') + 1);
}

TextSource read_text_source(const fs::path& file, const TextReading& reading) {
  if (is_parquet(file)) return {file, read_parquet_rows(file, max_text_file_bytes), true, false};
  TextSource source{file, read_text(file, reading), holds_rows(file)};
  if (!source.has_rows && reading.rules >= DataRules::version_3) check_is_no_json(file, source.text);
  if (source.has_rows && trimmed(source.text).starts_with('[')) put_items_on_lines(source);
  return source;
}

}  // namespace gputrain
