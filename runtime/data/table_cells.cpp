#include "runtime/data/table_cells.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <algorithm>
#include <cmath>
#include <set>

#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

// Digits with signs, separators, and symbols other than letters: the kind of thing that is no category by
// accident.
bool resembles_number(const std::string& cell) {
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  const bool starts_like_one =
      cell.find_first_of("0123456789") < 5 && std::isalpha(static_cast<unsigned char>(cell.front())) == 0;
  return parse_decimal(cell, '.') ||
         (starts_like_one && 3 * std::ranges::count_if(cell, is_digit) >= std::ssize(cell));
}

}  // namespace

bool is_missing(const std::string& cell) {
  static const std::set<std::string> marks{"", "na", "n/a", "#n/a", "nan", "null", "?", "-"};
  return cell.size() < 5 && marks.contains(lowercase(cell));
}

TableCells::TableCells(CsvFile csv, std::optional<char> given, const std::set<std::size_t>& unread,
                       std::optional<char> in_training)
    : file(std::move(csv)), file_mark_(given), decimal_marks_(file.header.size(), given) {
  if (given) return;
  std::set<char> in_file;
  for (std::size_t column = 0; column < file.header.size(); ++column) {
    for (auto row = file.rows.begin();
         row != file.rows.end() && !decimal_marks_[column] && !unread.contains(column); ++row) {
      const std::string& cell = row->cells[column];
      if (cell.find_first_of(".,") == std::string::npos) continue;
      const bool with_point = parse_decimal(cell, '.').has_value();
      if (with_point != parse_decimal(cell, ',').has_value())
        decimal_marks_[column] = *in_file.insert(with_point ? '.' : ',').first;
    }
  }
  if (in_file.size() > 1) return;
  file_mark_ = in_file.empty() ? in_training : *in_file.begin();
  // Semicolons speak for decimal commas, whatever the points of a column of coordinates say.
  const bool doubts_commas = file.delimiter == ';' && file_mark_ == '.' && in_training != '.';
  for (std::size_t column = 0; column < file.header.size(); ++column) {
    const auto has_comma = [&](const CsvFile::Record& row) {
      return row.cells[column].find(',') != std::string::npos;
    };
    if (!doubts_commas || std::ranges::none_of(file.rows, has_comma)) decimal_marks_[column] = file_mark_;
  }
}

bool TableCells::holds_numbers(std::size_t column) const {
  std::int64_t balance = 0;
  for (const CsvFile::Record& row : file.rows) {
    if (!is_missing(row.cells[column])) balance += resembles_number(row.cells[column]) ? 1 : -1;
  }
  return balance >= 0;
}

double TableCells::number(const CsvFile::Record& row, std::size_t column) const {
  const std::string& cell = row.cells[column];
  const std::optional<char>& mark = decimal_marks_[column];
  const std::optional<double> value = parse_decimal(cell, mark.value_or('.'));
  if (!value) {
    fail(
        row, column,
        fmt::format(
            "which is not a number{}\ncorrect it, without units or symbols; or list the column in "
            "data.categorical or data.ignore",
            mark ? fmt::format(" with a decimal {} like the others", *mark == '.' ? "point" : "comma") : ""));
  }
  const bool is_plain_csv = file.delimiter == ',' && cell.find(',') == std::string::npos;
  if (!mark && !is_plain_csv && parse_decimal(cell, ',') != value)
    fail(row, column,
         "in which the mark could stand before decimals or between thousands\nsay which with --set "
         "data.decimal=point or =comma");
  return *value;
}

std::string TableCells::text(const CsvFile::Record& row, std::size_t column) const {
  const std::string& cell = row.cells[column];
  if (is_missing(cell)) return "";
  if (cell.size() > 1 && cell[0] == '0' && std::isdigit(static_cast<unsigned char>(cell[1])) != 0)
    return cell;
  const std::optional<double> value = parse_decimal(cell, decimal_marks_[column].value_or('.'));
  return value && std::abs(*value) < 0x1p53 && *value == std::floor(*value)
             ? std::to_string(static_cast<std::int64_t>(*value))
             : cell;
}

void TableCells::fail(const CsvFile::Record& row, std::size_t column, const std::string& problem) const {
  throw InputError(fmt::format("{}: row {}, column '{}' holds '{}', {}", file.name, row.number,
                               printable(file.header[column]), printable(row.cells[column].substr(0, 100)),
                               problem));
}

void TableCells::fail(std::size_t column, const std::string& problem) const {
  throw InputError(fmt::format("{}: the column '{}' {}", file.name, printable(file.header[column]), problem));
}

}  // namespace gputrain
