#include "runtime/kinds/tables/table_split.hpp"

#include <algorithm>
#include <regex>

#include "runtime/base/unicode.hpp"
#include "runtime/kinds/tables/table_columns.hpp"
#include "runtime/kinds/tables/table_dates.hpp"

namespace gputrain {
namespace {

std::size_t complete_column(const TableCells& cells, const std::string& name) {
  const std::size_t column = cells.file.index_of(name);
  for (const CsvFile::Record& row : cells.file.rows) {
    if (cells.is_missing(row, column))
      cells.fail(
          row, column,
          "a missing value, so the row belongs to neither side of the split\ncomplete it, or remove the row");
  }
  return column;
}

// The groups are numbered in alphabetical order, so the order of the rows changes nothing. Spellings that
// differ only in case are one group, since parting them would leak.
std::vector<double> read_groups(const TableCells& cells, std::size_t column) {
  const auto name_in = [&](const CsvFile::Record& row) { return case_folded(cells.text(row, column)); };
  std::map<std::string, double> numbers;
  for (const CsvFile::Record& row : cells.file.rows) numbers.emplace(name_in(row), 0);
  for (double next = 0; auto& entry : numbers) entry.second = next++;
  std::vector<double> groups(cells.file.rows.size());
  std::ranges::transform(cells.file.rows, groups.begin(),
                         [&](const CsvFile::Record& row) { return numbers.at(name_in(row)); });
  return groups;
}

// As numbers, dates such as 31012023, 52.2023, 01.23 and 2023.9 beside 2023.12 would come in the wrong order.
void check_numbers_are_no_dates(const TableCells& cells, std::size_t column) {
  static const std::regex year_last(R"((\d\d?[.,]?|[0-3]?\d[0-3]\d)(19|20)\d\d)");
  static const std::regex year_first(R"((19|20)\d\d(0[1-9]|1[0-2])([0-3]\d)?)");
  static const std::regex two_parts(R"([0-3]\d[.,]\d\d)");
  static const std::regex unpadded(R"((19|20)\d\d[.,]([1-9]|1[0-2]))");
  const auto matches = [column](const std::regex& pattern) {
    return [&pattern, column](const CsvFile::Record& row) {
      return row.cells[column].size() <= 8 && std::regex_match(row.cells[column], pattern);
    };
  };
  const auto all_match = [&](const std::regex& pattern) {
    return std::ranges::all_of(cells.file.rows, matches(pattern));
  };
  const auto any_matches = [&](const char* pattern) {
    return std::ranges::any_of(cells.file.rows, matches(std::regex(pattern)));
  };
  if ((all_match(year_last) && !all_match(year_first)) || (all_match(two_parts) && any_matches("0.*")) ||
      (all_match(unpadded) && any_matches(".*[.,]1[0-2]")))
    cells.fail(cells.file.rows.front(), column,
               "which looks like a date, and would be out of order as a number\nwrite it like 2023-01 or "
               "2023-01-31");
}

std::vector<double> read_times(const TableCells& cells, std::size_t column, std::optional<DateOrder> stated) {
  const ColumnKind kind = kind_of_column(cells, column);
  if (kind == ColumnKind::categories)
    cells.fail(column,
               "holds text, which has no order\nname a column of dates or numbers as data.split_order");
  if (kind == ColumnKind::numbers && cells.rules() >= DataRules::version_3)
    check_numbers_are_no_dates(cells, column);
  const DateOrder order =
      kind == ColumnKind::dates ? find_date_order(cells, column, stated) : DateOrder::unknown;
  std::vector<double> times(cells.file.rows.size());
  std::ranges::transform(cells.file.rows, times.begin(), [&](const CsvFile::Record& row) {
    return kind == ColumnKind::dates ? date_at(cells, row, column, order) : cells.number(row, column);
  });
  return times;
}

}  // namespace

SplitKeys read_split_columns(const TableCells& cells, const TableOptions& options) {
  SplitKeys keys;
  if (options.split_by) keys.groups = read_groups(cells, complete_column(cells, *options.split_by));
  if (options.split_order)
    keys.times = read_times(cells, complete_column(cells, *options.split_order), options.date_order);
  return keys;
}

}  // namespace gputrain
