#include "runtime/kinds/tables/table_dates.hpp"

#include <fmt/format.h>

#include <cmath>

namespace gputrain {

namespace {

// Returns the days between the first date and the last, or infinity if a date cannot be read in that order.
double span_of_dates(const TableCells& cells, std::size_t column, DateOrder order) {
  double first = HUGE_VAL;
  double last = -HUGE_VAL;
  for (const CsvFile::Record& row : cells.file.rows) {
    const std::string& cell = row.cells[column];
    if (const std::optional<double> days = parse_date(cell, order)) {
      first = std::min(first, *days);
      last = std::max(last, *days);
    } else if (parse_date(cell, DateOrder::dmy) || parse_date(cell, DateOrder::mdy)) {
      return HUGE_VAL;
    }
  }
  return last - first;
}

DateOrder order_of_day_and_month(const TableCells& cells, std::size_t column, DateOrder trained) {
  const CsvFile::Record* ambiguous = nullptr;
  for (const CsvFile::Record& row : cells.file.rows) {
    const auto reads_as = [&](DateOrder order) { return parse_date(row.cells[column], order).has_value(); };
    if (reads_as(DateOrder::unknown)) continue;
    const bool may_have_day_first = reads_as(DateOrder::dmy);
    if (may_have_day_first != reads_as(DateOrder::mdy))
      return may_have_day_first ? DateOrder::dmy : DateOrder::mdy;
    if (may_have_day_first && ambiguous == nullptr) ambiguous = &row;
  }
  if (ambiguous == nullptr || trained != DateOrder::unknown) return trained;
  cells.fail(*ambiguous, column,
             "a date in which day and month are ambiguous, and no other row tells them apart\nsay which "
             "comes first with --set data.date_order=dmy or =mdy");
}

}  // namespace

DateOrder find_date_order(const TableCells& cells, std::size_t column, std::optional<DateOrder> stated,
                          DateOrder trained) {
  if (stated || trained == DateOrder::ymd) return stated.value_or(trained);
  const DateOrder order = order_of_day_and_month(cells, column, trained);
  // A date like 24-01-31 can be read with its year last too, which scatters a month over thirty years.
  if (trained == DateOrder::unknown &&
      span_of_dates(cells, column, DateOrder::ymd) < span_of_dates(cells, column, order))
    cells.fail(
        cells.file.rows.front(), column,
        "a date whose year may come first or last\nsay which with --set data.date_order=ymd, =dmy or =mdy");
  return order;
}

double date_at(const TableCells& cells, const CsvFile::Record& row, std::size_t column, DateOrder order) {
  if (const std::optional<double> days = parse_date(row.cells[column], order)) return *days;
  const std::string like_others =
      order == DateOrder::unknown ? "" : fmt::format(" in the order {}", Json(order).get<std::string>());
  cells.fail(row, column,
             fmt::format("which is not a date or time{}\nwrite it like 2024-01-31 13:05, or list the column "
                         "in data.ignore or data.categorical",
                         like_others));
}

}  // namespace gputrain
