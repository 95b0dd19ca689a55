#include "runtime/kinds/tables/csv_file.hpp"

#include <fmt/ranges.h>
#include <gputrain/errors.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <utility>

#include "runtime/base/json.hpp"
#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

constexpr std::size_t max_header_search_rows = 100;
constexpr std::string_view no_break_space = "\xc2\xa0";

constexpr std::array delimiters{',', ';', '\t', '|'};
constexpr const char* headerless_remedy =
    "if the table has no row of names, set data.header to false; its columns are then named 1, 2 and so on";

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (std::size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
}

bool is_line_break(char c) { return c == '\r' || c == '\n'; }
bool is_plain(char c) { return c > ' ' && c < 127; }

std::string trim_cell(std::string cell) {
  if (std::ranges::all_of(cell, is_plain)) return cell;
  replace_all(cell, no_break_space, " ");
  return std::string(trimmed(cell));
}

// Splits CSV text into records, one at a time.
class RecordReader {
 public:
  RecordReader(std::string_view text, char delimiter) : rest_(text), delimiter_(delimiter) {}

  bool is_done() const { return rest_.empty(); }
  bool has_open_quote() const { return has_open_quote_; }

  CsvFile::Record next() {
    CsvFile::Record record{++number_};
    record.cells.reserve(width_);
    const auto ends_cell = [this](char c) { return c == delimiter_ || is_line_break(c); };
    for (char end = delimiter_; end == delimiter_;) {
      std::string cell = take_quoted();
      cell += take(std::ranges::find_if(rest_, ends_cell) - rest_.begin());
      record.cells.push_back(trim_cell(std::move(cell)));
      end = rest_.empty() ? '\n' : take(rest_.starts_with("\r\n") ? 2 : 1).front();
    }
    width_ = record.cells.size();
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
  char delimiter_;
  std::size_t number_ = 0, width_ = 0;  // Those of the latest record.
  bool has_open_quote_ = false;
};

std::size_t count_filled_cells(const std::vector<std::string>& cells) {
  return cells.size() - std::ranges::count_if(cells, &std::string::empty);
}

// Returns whether at least half of a row's cells are numbers, which a header's rarely are.
bool looks_like_values(const std::vector<std::string>& cells) {
  const auto is_number = [](const std::string& cell) { return parse_with_either_mark(cell).has_value(); };
  return 2 * static_cast<std::size_t>(std::ranges::count_if(cells, is_number)) >= count_filled_cells(cells);
}

// Tries each delimiter on the first rows, and stores the best header and its delimiter in `file`. Returns a
// reader that is positioned after that header.
RecordReader find_header(std::string_view text, const std::vector<std::string>& required, CsvFile& file) {
  std::optional<RecordReader> best_reader;
  // The number of required names found, then the number of filled cells.
  std::pair<std::size_t, std::size_t> best_score;
  for (const char delimiter : delimiters) {
    RecordReader reader(text, delimiter);
    for (std::size_t row = 0; row < max_header_search_rows && !reader.is_done(); ++row) {
      const std::vector<std::string> cells = reader.next().cells;
      const NameIndex names(cells);
      const std::pair<std::size_t, std::size_t> score(
          std::ranges::count_if(required,
                                [&](const std::string& name) { return names.find(name).has_value(); }),
          count_filled_cells(cells));
      if (score > best_score) {
        best_score = score;
        best_reader = reader;
        file = {file.name, delimiter, cells, {}, names};
      }
      // The search stops at a row that has all required names, unless the next row is clearly wider: a title
      // above the header may contain the target's name too.
      if (score.first == required.size() && score.second > 1 &&
          score.second + 1 >= count_filled_cells(RecordReader(reader).next().cells))
        break;
    }
  }
  if (!best_reader) throw InputError(file.name + " is empty\nit needs a header and rows");
  RecordReader above(text, file.delimiter);
  for (std::vector<std::string> cells; (cells = above.next().cells) != file.header && !above.is_done();) {
    const bool is_full = count_filled_cells(cells) >= count_filled_cells(file.header);
    file.samples_above_header += is_full && looks_like_values(cells) ? 1 : 0;
  }
  for (const std::string& name : required) file.index_of(name);
  return *best_reader;
}

// Detects a stray quote that has joined several rows into one cell. A real text may have line breaks, but
// rarely also a whole row's worth of delimiters.
bool spans_several_rows(const std::string& cell, const CsvFile& file) {
  return std::ranges::any_of(cell, is_line_break) &&
         std::ranges::count(cell, file.delimiter) + 1 >= std::ssize(file.header);
}

// Without a header to match, the delimiter is one that gives the first rows the same width. A comma is tried
// last, since it may also be a decimal mark.
char find_delimiter(std::string_view text) {
  for (const char delimiter : {'\t', ';', '|'}) {
    RecordReader reader(text, delimiter);
    std::set<std::size_t> widths;
    for (std::size_t row = 0; row < max_header_search_rows && !reader.is_done(); ++row) {
      const std::vector<std::string> cells = reader.next().cells;
      if (count_filled_cells(cells) > 0) widths.insert(cells.size());
    }
    if (!widths.empty() && *widths.begin() > 1) return delimiter;
  }
  return ',';
}

void read_rows(RecordReader& reader, CsvFile& file) {
  while (!reader.is_done()) {
    CsvFile::Record row = reader.next();
    const auto fail = [&](const char* problem) {
      throw InputError(fmt::format("{}: row {} {}", file.name, row.number, problem));
    };
    if (reader.has_open_quote())
      fail("opens a quote that is never closed\nclose it, and double any quote inside it");
    if (count_filled_cells(row.cells) == 0) continue;
    if (std::ranges::any_of(row.cells,
                            [&](const std::string& cell) { return spans_several_rows(cell, file); }))
      fail("opens a quote that runs over the next rows\nwrite a lone quote as \"\"\"\", or remove it");
    file.rows.push_back(std::move(row));
  }
}

// R's write.table starts each row with its name, and gives that column no cell in the header.
bool has_row_names_of_r(const CsvFile& file) {
  std::set<std::string_view> names;
  const auto has_extra_cell = [&](const CsvFile::Record& row) {
    return row.cells.size() == file.header.size() + 1 && names.insert(row.cells.front()).second;
  };
  return std::ranges::all_of(file.rows, has_extra_cell) &&
         std::ranges::any_of(file.rows, [](const CsvFile::Record& row) { return !row.cells.back().empty(); });
}

// Makes every row as wide as the header. Only empty cells may be added or removed for that.
void even_out_rows(CsvFile& file, std::size_t min_cells, const char* reference) {
  for (CsvFile::Record& row : file.rows) {
    while (row.cells.size() > file.header.size() && row.cells.back().empty()) row.cells.pop_back();
    if (row.cells.size() < min_cells || row.cells.size() > file.header.size()) {
      throw InputError(
          fmt::format("{}: row {} has {}, and {} has {}\nquote values that hold a '{}', and remove notes and "
                      "totals from the table",
                      file.name, row.number, counted(std::ssize(row.cells), "value"), reference, min_cells,
                      file.delimiter));
    }
    row.cells.resize(file.header.size());
  }
}

// Removes the columns that have neither a name nor values, names the other nameless ones by their position,
// and refuses duplicate names.
void normalize_header(CsvFile& file) {
  const std::string hint = looks_like_values(file.header) ? fmt::format("; {}", headerless_remedy) : "";
  std::vector<std::size_t> kept;
  std::set<std::string> seen;
  for (std::size_t column = 0; column < file.header.size(); ++column) {
    std::string& name = file.header[column];
    const auto is_empty = [&](const CsvFile::Record& row) { return row.cells[column].empty(); };
    if (name.empty() && std::ranges::all_of(file.rows, is_empty)) continue;
    kept.push_back(column);
    if (name.empty()) name = fmt::format("unnamed {}", column + 1);
    if (!seen.insert(name).second)
      throw InputError(
          fmt::format("{} has two columns called '{}'\nrename one{}", file.name, printable(name), hint));
  }
  const auto keep_columns = [&](std::vector<std::string>& cells) {
    for (std::size_t i = 0; i < kept.size(); ++i) std::swap(cells[i], cells[kept[i]]);
    cells.resize(kept.size());
  };
  keep_columns(file.header);
  for (CsvFile::Record& row : file.rows) keep_columns(row.cells);
  file.columns = NameIndex(file.header);
}

}  // namespace

std::size_t CsvFile::index_of(const std::string& column) const {
  if (const auto index = find(column)) return *index;
  const bool is_numbered = header.front() == "1" && header.back() == std::to_string(header.size());
  throw InputError(fmt::format(
      "{} has no column '{}'\n{}", name, printable(column),
      is_numbered
          ? fmt::format("its columns are named 1 to {}", header.size())
          : fmt::format("{}\n{}",
                        did_you_mean(column, header, "it has " + printable(listed_briefly(header, 10))),
                        headerless_remedy)));
}

CsvFile parse_csv(const std::string& name, std::string_view text, const std::vector<std::string>& required) {
  CsvFile file{name};
  RecordReader reader = find_header(text, required, file);
  read_rows(reader, file);
  if (file.rows.empty()) throw InputError(name + " has a header but no rows\nadd the data below it");
  if (const auto repeat = std::ranges::find(file.rows, file.header, &CsvFile::Record::cells);
      repeat != file.rows.end())
    throw InputError(fmt::format("{}: row {} repeats the header\nremove it; or {}", name, repeat->number,
                                 headerless_remedy));
  if (has_row_names_of_r(file)) file.header.insert(file.header.begin(), "");
  std::size_t min_cells = file.header.size();
  while (file.header[min_cells - 1].empty()) --min_cells;
  even_out_rows(file, min_cells, "the header");
  normalize_header(file);
  return file;
}

CsvFile parse_headerless_csv(const std::string& name, std::string_view text) {
  CsvFile file{name, find_delimiter(text)};
  RecordReader reader(text, file.delimiter);
  file.header = RecordReader(reader).next().cells;  // Only its width matters while the rows are read.
  read_rows(reader, file);
  if (file.rows.empty()) throw InputError(name + " is empty\nadd the data to it");
  file.header = file.rows.front().cells;
  const auto is_last_column_empty = [&](const CsvFile::Record& row) {
    return row.cells.size() < file.header.size() || row.cells[file.header.size() - 1].empty();
  };
  while (std::ranges::all_of(file.rows, is_last_column_empty)) file.header.pop_back();
  even_out_rows(file, file.header.size(), "the first row");
  for (std::size_t column = 0; column < file.header.size(); ++column)
    file.header[column] = std::to_string(column + 1);
  file.columns = NameIndex(file.header);
  return file;
}

CsvFile table_of_rows(const std::string& name, std::string_view rows,
                      const std::vector<std::string>& required) {
  CsvFile file{name};
  for (std::size_t begin = 0, end = 0; (end = rows.find('\n', begin)) != std::string::npos; begin = end + 1) {
    CsvFile::Record& row = file.rows.emplace_back(CsvFile::Record{file.rows.size() + 1});
    const Json object = parse_json(rows.substr(begin, end - begin)).value_or(Json());
    for (const auto& entry : object.items()) {
      const Json& value = entry.value();
      if (row.number == 1) file.header.push_back(trim_cell(entry.key()));
      row.cells.push_back(value.is_string() ? trim_cell(value) : value.is_null() ? "" : json_text(value));
    }
    if (row.cells.empty() || row.cells.size() != file.header.size())
      throw InputError(fmt::format(
          "{}: row {} has no value, or one that is nested too deeply\nsave a flat table", name, row.number));
  }
  if (file.rows.empty()) throw InputError(name + " has no rows\nadd the data to it");
  normalize_header(file);
  if (file.header.empty())
    throw InputError(name + " has no column with a name or a value\nadd the data to it");
  for (const std::string& column : required) file.index_of(column);
  return file;
}

std::optional<double> parse_decimal(std::string_view cell, char decimal_mark) {
  if (const auto plain = decimal_mark == '.' ? parse_number<double>(cell) : std::nullopt)
    return std::isfinite(*plain) ? plain : std::nullopt;
  std::string text(cell);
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

std::optional<double> parse_with_either_mark(const std::string& text) {
  const std::optional<double> number = parse_decimal(text, '.');
  return number ? number : parse_decimal(text, ',');
}

std::string csv_cell(const std::string& text) {
  std::string cell;
  bool may_start_cell = !parse_number<double>(text);
  for (const char c : text) {
    if (may_start_cell && std::string_view("=+-@\t\r").find(c) != std::string_view::npos) cell += '\'';
    cell += c;
    // Spaces and quotes between a separator and a formula do not stop every spreadsheet from running it.
    may_start_cell = std::string_view(";\t\r\n").find(c) != std::string_view::npos ||
                     (may_start_cell && (c == ' ' || c == '"'));
  }
  return cell.find_first_of(",;\t\"\r\n") == std::string::npos
             ? cell
             : fmt::format("\"{}\"", fmt::join(split(cell, '"'), "\"\""));
}

}  // namespace gputrain
