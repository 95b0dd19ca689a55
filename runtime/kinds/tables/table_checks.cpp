#include "runtime/kinds/tables/table_checks.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <algorithm>
#include <cmath>
#include <span>

#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

bool last_row_is_sum(const TableCells& cells, std::size_t column) {
  const std::span rows(cells.file.rows);
  double sum = 0;
  double largest = 0;
  int terms = 0;
  for (const CsvFile::Record& row : rows.first(rows.size() - 1)) {
    const double value = cells.find_number(row, column).value_or(0);
    sum += value;
    largest = std::max(largest, std::abs(value));
    terms += value != 0 ? 1 : 0;
  }
  const double last = cells.find_number(rows.back(), column).value_or(0);
  // Spreadsheets save rounded values, so the sum may be inexact. The loose tolerance applies only to a value
  // that is far larger than the others, which is unlikely to come that close to their sum by chance.
  const double tolerance = std::abs(last) > 2 * largest ? 0.02 : 1e-6;
  return terms >= 5 && std::abs(sum) > 1e-6 && std::abs(last - sum) < tolerance * std::abs(sum);
}

std::int64_t count_in_column(const CsvFile& file, std::size_t column, const std::string& cell) {
  return std::ranges::count_if(file.rows,
                               [&](const CsvFile::Record& row) { return row.cells[column] == cell; });
}

// A title counts only if no other row has it in that column, since "average" may also be a category.
bool last_row_has_summary_title(const CsvFile& file) {
  for (std::size_t column = 0; column < file.header.size(); ++column) {
    const std::string& cell = file.rows.back().cells[column];
    if (is_summary_title(cell) && count_in_column(file, column, cell) == 1) return file.rows.size() > 5;
  }
  return false;
}

}  // namespace

bool is_summary_title(const std::string& cell) {
  static const std::set<std::string> titles{"total", "totals", "grand total", "sum", "average", "mean"};
  return titles.contains(lowercase(cell));
}

void check_header_is_names(const TableCells& cells, std::size_t target) {
  const CsvFile& file = cells.file;
  std::vector<double> numbers;
  std::size_t repeated = 0;  // Names that are not numbers, and occur again in their column.
  for (std::size_t column = 0; column < file.header.size(); ++column) {
    const std::string& name = file.header[column];
    const std::optional<double> number = parse_decimal(name, name.find('.') == std::string::npos ? ',' : '.');
    if (number) numbers.push_back(*number);
    if (!number && count_in_column(file, column, name) > 0) ++repeated;
  }
  // Years, wavelengths and pandas' own column numbers are names, and they rise from left to right.
  const bool numbers_rise = std::ranges::adjacent_find(numbers, std::greater_equal{}) == numbers.end();
  if (numbers.size() == file.header.size() && numbers_rise) return;
  const std::size_t value_like = numbers.size() + repeated;
  const bool target_repeats = count_in_column(file, target, file.header[target]) > 0;
  if (value_like < file.header.size() && !(target_repeats && 2 * value_like > file.header.size())) return;
  throw InputError(fmt::format(
      "{}: the header, with names like '{}', looks like a sample\nif the table has no row of names, set "
      "data.header to false and data.target to {}; if these are names, set data.header to true",
      file.name, printable(file.header.front()), target + 1));
}

void check_no_units(const TableCells& cells) {
  const std::span rows(cells.file.rows);
  if (rows.size() < 3) return;
  const std::span next_rows = rows.subspan(1, std::min<std::size_t>(rows.size() - 1, 10));
  int units = 0;
  int gaps = 0;
  for (std::size_t column = 0; column < cells.file.header.size(); ++column) {
    const auto has_number = [&](const CsvFile::Record& row) {
      return cells.find_number(row, column).has_value();
    };
    if (has_number(rows.front())) return;
    if (cells.is_missing(rows.front(), column)) {
      ++gaps;
    } else if (cells.may_be_numeric(column) &&
               2 * std::ranges::count_if(next_rows, has_number) > std::ssize(next_rows)) {
      ++units;
    }
  }
  if (units >= 1 && units + gaps >= 2)
    throw InputError(
        fmt::format("{}: row {} has text where the rows below have numbers, like a row of units\nremove it; "
                    "if it is a sample, list its columns of text in data.categorical",
                    cells.file.name, rows.front().number));
}

void check_no_totals(const TableCells& cells, const std::vector<std::size_t>& columns) {
  if (last_row_has_summary_title(cells.file) ||
      std::ranges::any_of(columns, [&](std::size_t column) { return last_row_is_sum(cells, column); })) {
    throw InputError(fmt::format(
        "{}: row {} holds the total or mean of the rows above it\nremove it, or move it up if it is a sample",
        cells.file.name, cells.file.rows.back().number));
  }
}

}  // namespace gputrain
