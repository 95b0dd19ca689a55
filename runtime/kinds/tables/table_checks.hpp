// Finds the rows of a table that are not samples: a header that is one, units, and totals. Each check throws
// an InputError that names the row.
#pragma once

#include "runtime/kinds/tables/table_cells.hpp"

namespace gputrain {

// Refuses a header that seems to be the first sample.
void check_header_is_names(const TableCells& cells, std::size_t target);

// Refuses a first row that has text in place of all its numbers.
void check_no_units(const TableCells& cells);

// Refuses a last row that has a title like "Total", or that sums the rows above it in one of `columns`.
void check_no_totals(const TableCells& cells, const std::vector<std::size_t>& columns);

// Returns whether a cell is a title like "Total" or "Average".
bool is_summary_title(const std::string& cell);

}  // namespace gputrain
