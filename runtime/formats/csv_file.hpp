// Parses CSV files, as spreadsheet programs save them, into cells of text. A malformed file throws
// InputError.
#pragma once

#include <optional>
#include <string>
#include <vector>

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

  // Returns the index of the named column. An exact match is preferred, and otherwise letter case is ignored.
  std::optional<std::size_t> find(const std::string& column) const;
  // Finds a column as `find` does, but throws InputError if there is none.
  std::size_t index_of(const std::string& column) const;
};

// Detects the encoding and the delimiter. The header is the first row that has all the `required` names, and
// rows above it are skipped.
CsvFile parse_csv(const std::string& name, std::string bytes, const std::vector<std::string>& required);

// Parses a number that has the given decimal mark, and may have thousands separators. Returns nothing unless
// the whole text is one finite number.
std::optional<double> parse_decimal(std::string text, char decimal_mark);

// Escapes text for a CSV cell, quoting it if necessary. Text that a spreadsheet would run as a formula gets a
// leading apostrophe.
std::string csv_cell(const std::string& text);

}  // namespace gputrain
