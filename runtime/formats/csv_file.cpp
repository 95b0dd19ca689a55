#include "runtime/formats/csv_file.hpp"

#include <fmt/ranges.h>
#include <gputrain/errors.hpp>
#include <iconv.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

constexpr std::size_t max_header_search_rows = 100;
constexpr std::string_view no_break_space = "\xc2\xa0";

// Converts UTF-16 with a byte order mark, or validates UTF-8, and removes the mark. A zip archive, such as an
// .xlsx file, is refused.
std::string to_utf8(const std::string& name, std::string bytes) {
  const bool is_utf16 = bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
  std::string text(is_utf16 ? 2 * bytes.size() : bytes.size(), '\0');
  char* in = bytes.data();
  char* out = text.data();
  std::size_t unread = bytes.size();
  std::size_t unwritten = text.size();
  iconv_t converter = iconv_open("UTF-8", is_utf16 ? "UTF-16" : "UTF-8");
  iconv(converter, &in, &unread, &out, &unwritten);
  iconv_close(converter);
  text.resize(text.size() - unwritten);
  if (bytes.starts_with("PK\3\4") || unread > 0 || text.find('\0') != std::string::npos) {
    throw InputError(
        fmt::format("{} is not text in UTF-8 or UTF-16, from line {} on\nsave it as \"CSV UTF-8\"", name,
                    std::ranges::count(text, '\n') + 1));
  }
  return text.starts_with("\xef\xbb\xbf") ? text.substr(3) : text;
}

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (std::size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
}

std::string trim_cell(std::string cell) {
  replace_all(cell, no_break_space, " ");
  return std::string(trimmed(cell));
}

// Splits CSV text into records, one at a time.
class RecordReader {
 public:
  RecordReader(std::string_view text, char delimiter) : rest_(text), terminators_{delimiter, '\r', '\n'} {}

  bool is_done() const { return rest_.empty(); }
  bool has_open_quote() const { return has_open_quote_; }

  CsvFile::Record next() {
    CsvFile::Record record{++number_};
    for (char end = terminators_[0]; end == terminators_[0];) {
      std::string cell = take_quoted();
      cell += take(rest_.find_first_of(terminators_));
      record.cells.push_back(trim_cell(std::move(cell)));
      end = rest_.empty() ? '\n' : take(rest_.starts_with("\r\n") ? 2 : 1).front();
    }
    return record;
  }

 private:
  std::string_view take(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  // Consumes the quoted start of a cell, if it has one, and returns its text. A doubled quote stands for one
  // quote.
  std::string take_quoted() {
    std::string text;
    take(rest_.find_first_not_of(' '));
    for (bool is_first = true; rest_.starts_with('"'); is_first = false) {
      take(1);
      if (!is_first) text += '"';
      text += take(rest_.find('"'));
      has_open_quote_ = take(1).empty();
    }
    return text;
  }

  std::string_view rest_;
  std::string terminators_;  // The characters that end a cell, with the delimiter first.
  std::size_t number_ = 0;
  bool has_open_quote_ = false;
};

std::size_t count_filled_cells(const std::vector<std::string>& cells) {
  return cells.size() - std::ranges::count(cells, "");
}

// Tries each delimiter on the first rows, and stores the best header and its delimiter in `file`. Returns a
// reader that is positioned after that header.
RecordReader find_header(std::string_view text, const std::vector<std::string>& required, CsvFile& file) {
  std::optional<RecordReader> best_reader;
  // The number of required names found, then the number of filled cells.
  std::pair<std::size_t, std::size_t> best_score;
  for (const char delimiter : {',', ';', '\t', '|'}) {
    RecordReader reader(text, delimiter);
    for (std::size_t row = 0; row < max_header_search_rows && !reader.is_done(); ++row) {
      const CsvFile candidate{file.name, delimiter, reader.next().cells};
      const std::pair<std::size_t, std::size_t> score(
          std::ranges::count_if(required,
                                [&](const std::string& name) { return candidate.find(name).has_value(); }),
          count_filled_cells(candidate.header));
      if (score > best_score) {
        best_score = score;
        best_reader = reader;
        file = candidate;
      }
      // The search stops at a row that has all required names, unless the next row is clearly wider: a title
      // above the header may contain the target's name too.
      if (score.first == required.size() && score.second > 1 &&
          score.second + 1 >= count_filled_cells(RecordReader(reader).next().cells))
        break;
    }
  }
  if (!best_reader) throw InputError(file.name + " is empty\nit needs a header and rows");
  for (const std::string& name : required) file.index_of(name);
  return *best_reader;
}

// Detects a stray quote that has joined several rows into one cell. A real text may have line breaks, but
// rarely also a whole row's worth of delimiters.
bool spans_several_rows(const std::string& cell, const CsvFile& file) {
  return cell.find_first_of("\r\n") != std::string::npos &&
         std::ranges::count(cell, file.delimiter) + 1 >= std::ssize(file.header);
}

// Removes the columns that have neither a name nor values, names the other nameless ones by their position,
// and refuses duplicate names.
void normalize_header(CsvFile& file) {
  std::set<std::string> seen;
  for (std::size_t column = file.header.size(); column-- > 0;) {
    std::string& name = file.header[column];
    const bool is_empty = name.empty() && std::ranges::all_of(file.rows, [&](const CsvFile::Record& row) {
                            return row.cells[column].empty();
                          });
    if (is_empty) {
      for (CsvFile::Record& row : file.rows)
        row.cells.erase(row.cells.begin() + static_cast<std::ptrdiff_t>(column));
      file.header.erase(file.header.begin() + static_cast<std::ptrdiff_t>(column));
      continue;
    }
    if (name.empty()) name = fmt::format("unnamed {}", column + 1);
    if (!seen.insert(name).second)
      throw InputError(fmt::format("{} has two columns called '{}'\nrename one", file.name, printable(name)));
  }
}

}  // namespace

std::optional<std::size_t> CsvFile::find(const std::string& column) const {
  auto found = std::ranges::find(header, column);
  if (found == header.end()) found = std::ranges::find(header, lowercase(column), lowercase);
  return found != header.end() ? std::optional(found - header.begin()) : std::nullopt;
}

std::size_t CsvFile::index_of(const std::string& column) const {
  if (const auto index = find(column)) return *index;
  throw InputError(fmt::format("{} has no column '{}'\ndid you mean '{}'? The file needs a row of names",
                               name, printable(column), printable(nearest(column, header))));
}

CsvFile parse_csv(const std::string& name, std::string bytes, const std::vector<std::string>& required) {
  const std::string text = to_utf8(name, std::move(bytes));
  CsvFile file{name};
  RecordReader reader = find_header(text, required, file);
  std::size_t min_cells = file.header.size();
  while (file.header[min_cells - 1].empty()) --min_cells;
  while (!reader.is_done()) {
    CsvFile::Record row = reader.next();
    if (reader.has_open_quote())
      throw InputError(fmt::format(
          "{}: row {} opens a quote that is never closed\nclose it, and double any quote inside it", name,
          row.number));
    if (count_filled_cells(row.cells) == 0) continue;
    if (row.cells == file.header)
      throw InputError(fmt::format("{}: row {} repeats the header\nremove it", name, row.number));
    if (std::ranges::any_of(row.cells,
                            [&](const std::string& cell) { return spans_several_rows(cell, file); })) {
      throw InputError(
          fmt::format("{}: row {} opens a quote that runs over the next rows\nwrite a lone quote as "
                      "\"\"\"\", or remove it",
                      name, row.number));
    }
    while (row.cells.size() > file.header.size() && row.cells.back().empty()) row.cells.pop_back();
    if (row.cells.size() < min_cells || row.cells.size() > file.header.size()) {
      throw InputError(
          fmt::format("{}: row {} has {}, and the header has {}\nquote values that hold a '{}', and remove "
                      "notes and totals from the table",
                      name, row.number, counted(std::ssize(row.cells), "value"), min_cells, file.delimiter));
    }
    row.cells.resize(file.header.size());
    file.rows.push_back(std::move(row));
  }
  if (file.rows.empty()) throw InputError(name + " has a header but no rows\nadd the data below it");
  normalize_header(file);
  return file;
}

std::optional<double> parse_decimal(std::string text, char decimal_mark) {
  replace_all(text, "\xe2\x88\x92", "-");  // U+2212, the typographic minus sign.
  replace_all(text, "\xe2\x80\xaf", " ");  // U+202F, the narrow space that French puts between thousands.
  if (text.starts_with('+')) text.erase(0, 1);
  const std::size_t start = text.starts_with('-') ? 1 : 0;
  // If the first non-digit is a thousands separator, the separators are removed. Each must be followed by
  // exactly three digits.
  const std::size_t first_separator = std::min(text.find_first_not_of("0123456789", start), text.size());
  const char separator = text.c_str()[first_separator];
  if (separator != decimal_mark && std::string_view(",. '").find(separator) != std::string_view::npos) {
    if (first_separator == start || first_separator > start + 3 || text[start] == '0') return std::nullopt;
    for (std::size_t at = first_separator; text.c_str()[at] == separator; at += 3) {
      text.erase(at, 1);
      if (std::min(text.find_first_not_of("0123456789", at), text.size()) != at + 3) return std::nullopt;
    }
  }
  if (decimal_mark == ',' && text.find('.') != std::string::npos) return std::nullopt;
  std::ranges::replace(text, decimal_mark, '.');
  const std::optional<double> value = parse_number<double>(text);
  return value && std::isfinite(*value) ? value : std::nullopt;
}

std::string csv_cell(const std::string& text) {
  const bool is_formula = text.find_first_of("=+-@\t\r") == 0 && !parse_number<double>(text);
  const std::string cell = is_formula ? "'" + text : text;
  return cell.find_first_of(",\"\r\n") == std::string::npos
             ? cell
             : fmt::format("\"{}\"", fmt::join(split(cell, '"'), "\"\""));
}

}  // namespace gputrain
