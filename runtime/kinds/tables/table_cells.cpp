#include "runtime/kinds/tables/table_cells.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <algorithm>
#include <cmath>
#include <set>

#include "runtime/base/text.hpp"
#include "runtime/base/unicode.hpp"

namespace gputrain {

TableCells::TableCells(CsvFile csv, const TableOptions& options, DataRules rules,
                       const std::set<std::size_t>& non_numeric, std::optional<char> training_mark)
    : file(std::move(csv)),
      rules_(rules),
      non_numeric_(non_numeric),
      file_mark_(options.decimal_mark),
      decimal_marks_(file.header.size(), file_mark_) {
  if (options.missing_values) {
    missing_texts_ = {""};
    for (const std::string& spelling : *options.missing_values) {
      missing_texts_.insert(case_folded(trimmed(spelling)));
      if (const std::optional<double> number = parse_decimal(spelling, '.')) missing_numbers_.insert(*number);
    }
  }
  if (file_mark_) return;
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

bool TableCells::is_missing(const CsvFile::Record& row, std::size_t column) const {
  if (means_missing(row.cells[column])) return true;
  const std::optional<double> number = missing_numbers_.empty() ? std::nullopt : find_number(row, column);
  return number && missing_numbers_.contains(*number);
}

std::optional<double> TableCells::find_number(const CsvFile::Record& row, std::size_t column) const {
  return parse_decimal(row.cells[column], decimal_marks_[column].value_or('.'));
}

double TableCells::number(const CsvFile::Record& row, std::size_t column) const {
  const std::string& cell = row.cells[column];
  const std::optional<char>& mark = decimal_marks_[column];
  const std::optional<double> value = find_number(row, column);
  if (!value && mark && parse_decimal(cell, *mark == '.' ? ',' : '.')) {
    fail(row, column,
         fmt::format(
             "which is not a number with a decimal {} like the others\ncorrect it, or check data.decimal",
             *mark == '.' ? "point" : "comma"));
  }
  if (!value) {
    fail(row, column,
         "which is not a number\ncorrect it, without units or symbols; or list the column in "
         "data.categorical or "
         "data.ignore, or this text in data.missing_values");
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
  if (is_missing(row, column)) return "";
  if (cell.size() > 1 && cell[0] == '0' && std::isdigit(static_cast<unsigned char>(cell[1])) != 0)
    return cell;
  const std::optional<double> value = find_number(row, column);
  if (rules_ != DataRules::original && (!value || cell.find_first_of("eE+") != std::string::npos))
    return composed(cell);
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
