#include "runtime/data/table_cells.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <algorithm>
#include <cmath>
#include <set>

#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

// Returns whether a cell is a number, or looks like one with a symbol or unit, such as 12% or $5. Such a cell
// is more likely a number that needs correcting than a category.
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

TableCells::TableCells(CsvFile csv, std::optional<char> stated_mark, const std::set<std::size_t>& non_numeric,
                       std::optional<char> training_mark)
    : file(std::move(csv)), file_mark_(stated_mark), decimal_marks_(file.header.size(), stated_mark) {
  if (stated_mark) return;
  // Each column takes its mark from its first cell that is a number with only one of the two marks.
  std::set<char> marks_seen;
  for (std::size_t column = 0; column < file.header.size(); ++column) {
    for (auto row = file.rows.begin();
         row != file.rows.end() && !decimal_marks_[column] && !non_numeric.contains(column); ++row) {
      const std::string& cell = row->cells[column];
      if (cell.find_first_of(".,") == std::string::npos) continue;
      const bool with_point = parse_decimal(cell, '.').has_value();
      if (with_point != parse_decimal(cell, ',').has_value())
        decimal_marks_[column] = *marks_seen.insert(with_point ? '.' : ',').first;
    }
  }
  // If the columns disagree, each keeps its own mark, and the file has none.
  if (marks_seen.size() > 1) return;
  file_mark_ = marks_seen.empty() ? training_mark : *marks_seen.begin();
  // A semicolon delimiter suggests decimal commas, even if some column, such as coordinates, has decimal
  // points. In that case the file's mark is not imposed on columns that contain commas.
  const bool commas_may_be_decimal = file.delimiter == ';' && file_mark_ == '.' && training_mark != '.';
  for (std::size_t column = 0; column < file.header.size(); ++column) {
    const auto has_comma = [&](const CsvFile::Record& row) {
      return row.cells[column].find(',') != std::string::npos;
    };
    if (!commas_may_be_decimal || std::ranges::none_of(file.rows, has_comma))
      decimal_marks_[column] = file_mark_;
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
