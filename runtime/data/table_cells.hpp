// TableCells interprets the cells of a CSV file as numbers, text or missing values. A cell that cannot be
// interpreted throws InputError.
#pragma once

#include <set>

#include "runtime/formats/csv_file.hpp"

namespace gputrain {

// Returns whether a cell is empty or is a marker such as NA, null or ?.
bool is_missing(const std::string& cell);

class TableCells {
 public:
  // Unless `stated_mark` is given, the decimal mark is detected from the numbers that can be read in only one
  // way, ignoring the `non_numeric` columns. If there is no such number, the mark is `training_mark`, that of
  // the training table.
  TableCells(CsvFile csv, std::optional<char> stated_mark, const std::set<std::size_t>& non_numeric,
             std::optional<char> training_mark);

  // Returns the file's decimal mark, or nothing if it is unknown or differs between columns.
  std::optional<char> decimal_mark() const { return file_mark_; }

  // Returns whether at least half of the column's values are numbers, or resemble them as 12% and $5 do.
  bool holds_numbers(std::size_t column) const;
  double number(const CsvFile::Record& row, std::size_t column) const;
  // Returns a cell as the name of a category. Whole numbers get one spelling, so 7.0 becomes "7", but a code
  // like 07 is kept. A missing value becomes "".
  std::string text(const CsvFile::Record& row, std::size_t column) const;

  // Each overload throws an InputError that names the cell or the column, followed by `problem`.
  [[noreturn]] void fail(const CsvFile::Record& row, std::size_t column, const std::string& problem) const;
  [[noreturn]] void fail(std::size_t column, const std::string& problem) const;

  CsvFile file;

 private:
  std::optional<char> file_mark_;
  std::vector<std::optional<char>> decimal_marks_;  // The mark of each column, where it is known.
};

}  // namespace gputrain
