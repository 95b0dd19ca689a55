// Parses CSV files, as spreadsheets save them, into cells of text. A malformed file throws InputError.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/base/unicode.hpp"

namespace gputrain {

struct CsvFile {
  struct Record {
    std::size_t number = 0;  // The row number that a spreadsheet would show, from 1.
    std::vector<std::string> cells;
  };

  std::string name;  // The file's name in messages.
  char delimiter = ',';
  std::vector<std::string> header;
  std::vector<Record> rows;  // Every row is as wide as the header. Blank rows are left out.
  NameIndex columns;         // An index of `header`.
  // The rows above the header that are as wide as it is, and look like values rather than like a title.
  std::int64_t samples_above_header = 0;

  std::optional<std::size_t> find(const std::string& column) const { return columns.find(column); }
  // Finds a column as `find` does, but throws InputError if there is none.
  std::size_t index_of(const std::string& column) const;
};

// Parses UTF-8 text, and detects its delimiter. The header is the first row that has all the `required`
// names, and rows above it are skipped.
CsvFile parse_csv(const std::string& name, std::string_view text, const std::vector<std::string>& required);
// Parses a table that has no header. Its columns are named 1, 2 and so on.
CsvFile parse_headerless_csv(const std::string& name, std::string_view text);

// Makes a table of JSON Lines in which every row has every column. A list stays JSON within its cell.
CsvFile table_of_rows(const std::string& name, std::string_view rows,
                      const std::vector<std::string>& required);

// Parses a number that has the given decimal mark, and may have thousands separators. Returns nothing unless
// the whole cell is one finite number.
std::optional<double> parse_decimal(std::string_view cell, char decimal_mark);
// Tries a decimal point, and then a decimal comma.
std::optional<double> parse_with_either_mark(const std::string& text);

// Escapes text for a CSV cell, quoting it if necessary. An apostrophe goes before text that a spreadsheet
// would run as a formula, also where it splits the row at semicolons or tabs.
std::string csv_cell(const std::string& text);

}  // namespace gputrain
