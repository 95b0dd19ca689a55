// What the cells of a table mean: a number, a text, or nothing. All refusals are InputErrors.
#pragma once

#include <set>

#include "runtime/formats/csv_file.hpp"

namespace gputrain {

bool is_missing(const std::string& cell);

class TableCells {
 public:
  // Unless the decimal mark is given, it is told from the numbers that can be read in only one way, outside
  // the `unread` columns. If there are none, it is the one that training had.
  TableCells(CsvFile csv, std::optional<char> given, const std::set<std::size_t>& unread,
             std::optional<char> in_training);

  // If the whole file has one.
  std::optional<char> decimal_mark() const { return file_mark_; }

  // Whether most of it is numbers, or resembles them, as 12% and $5 do.
  bool holds_numbers(std::size_t column) const;
  double number(const CsvFile::Record& row, std::size_t column) const;
  // A whole number is spelt one way, whether it was saved as 7 or 7.0, but a code like 07 stays. What is
  // missing is empty.
  std::string text(const CsvFile::Record& row, std::size_t column) const;

  [[noreturn]] void fail(const CsvFile::Record& row, std::size_t column, const std::string& problem) const;
  [[noreturn]] void fail(std::size_t column, const std::string& problem) const;

  CsvFile file;

 private:
  std::optional<char> file_mark_;
  std::vector<std::optional<char>> decimal_marks_;  // by column
};

}  // namespace gputrain
