// TableCells interprets the cells of a CSV file as numbers, text or missing values. A cell that cannot be
// interpreted throws InputError.
#pragma once

#include <set>

#include "runtime/kinds/tables/csv_file.hpp"
#include "runtime/kinds/tables/options.hpp"

namespace gputrain {

class TableCells {
 public:
  // Reads a file with the compression, encoding and header that the options and the model's schema give it.
  // It must have the `targets` and the columns of `schema`. Unless the options state the decimal mark, that
  // is detected from the numbers that can be read in only one way, or else taken from the training table.
  TableCells(const fs::path& path, const TableOptions& options, const TableSchema& schema,
             const std::vector<std::string>& targets);

  // Returns how many threads should share the columns. Few rows are not worth one.
  int threads() const;
  DataRules rules() const { return rules_; }
  std::optional<DateOrder> stated_order() const { return stated_order_; }
  // Returns the file's decimal mark, or nothing if it is unknown or differs between columns.
  std::optional<char> decimal_mark() const { return file_mark_; }

  // Returns false for a column that the config or the trained model says is not read as numbers.
  bool may_be_numeric(std::size_t column) const { return !non_numeric_.contains(column); }
  // Returns whether a cell is empty or in data.missing_values, which by default has NA, null and the like.
  bool is_missing(const CsvFile::Record& row, std::size_t column) const;
  bool means_missing(const std::string& text) const;
  // Returns nothing for a cell that is not a number. It takes an ambiguous mark for a decimal point.
  std::optional<double> find_number(const CsvFile::Record& row, std::size_t column) const;
  double number(const CsvFile::Record& row, std::size_t column) const;
  // Returns a cell as the name of a category. Whole numbers get one spelling, so 7.0 becomes "7", but a code
  // like 07 or 1E1 is kept. A missing value becomes "".
  std::string text(const CsvFile::Record& row, std::size_t column) const;

  // Each overload throws an InputError that names the cell or the column, followed by `problem`.
  [[noreturn]] void fail(const CsvFile::Record& row, std::size_t column, const std::string& problem) const;
  [[noreturn]] void fail(std::size_t column, const std::string& problem) const;

  CsvFile file;

 private:
  DataRules rules_;
  std::optional<DateOrder> stated_order_;  // The value of data.date_order.
  std::set<std::size_t> non_numeric_;
  std::set<std::string> missing_texts_{"", "na", "n/a", "#n/a", "nan", "null", "?", "-"};
  std::set<double> missing_numbers_;    // These match in any spelling, such as -999 and -999.0.
  bool may_number_be_missing_ = false;  // Whether one of those texts ends in a digit.
  std::optional<char> file_mark_;
  std::vector<std::optional<char>> decimal_marks_;  // The mark of each column, where it is known.
};

}  // namespace gputrain
