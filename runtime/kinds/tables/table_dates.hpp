// Reads a table's column of dates or times as days.
#pragma once

#include "runtime/kinds/tables/table_cells.hpp"

namespace gputrain {

// Returns the order of day and month: the `stated` one, else the one that the cells allow, else the `trained`
// one. Throws InputError if they allow both and that is unknown.
DateOrder find_date_order(const TableCells& cells, std::size_t column, std::optional<DateOrder> stated,
                          DateOrder trained = DateOrder::unknown);

// Returns the days since 1970 began. Throws InputError.
double date_at(const TableCells& cells, const CsvFile::Record& row, std::size_t column, DateOrder order);

}  // namespace gputrain
