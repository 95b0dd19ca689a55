#include "runtime/data/table_split.hpp"

#include <algorithm>

#include "runtime/base/unicode.hpp"
#include "runtime/data/table_columns.hpp"
#include "runtime/data/table_dates.hpp"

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

std::vector<double> read_times(const TableCells& cells, std::size_t column, std::optional<DateOrder> stated) {
  const ColumnKind kind = kind_of_column(cells, column);
  if (kind == ColumnKind::categories)
    cells.fail(column,
               "holds text, which has no order\nname a column of dates or numbers as data.split_order");
  const DateOrder order =
      kind == ColumnKind::dates ? find_date_order(cells, column, stated) : DateOrder::unknown;
  std::vector<double> times(cells.file.rows.size());
  std::ranges::transform(cells.file.rows, times.begin(), [&](const CsvFile::Record& row) {
    return kind == ColumnKind::dates ? date_at(cells, row, column, order) : cells.number(row, column);
  });
  return times;
}

}  // namespace

SplitKeys read_split_columns(const TableCells& cells, const DataSettings& data) {
  SplitKeys keys;
  if (data.split_by) keys.groups = read_groups(cells, complete_column(cells, *data.split_by));
  if (data.split_order)
    keys.times = read_times(cells, complete_column(cells, *data.split_order), data.table.date_order);
  return keys;
}

}  // namespace gputrain
