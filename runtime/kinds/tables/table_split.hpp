// Reads the columns that data.split_by and data.split_order name.
#pragma once

#include "runtime/kinds/arrays/array_pair.hpp"
#include "runtime/kinds/tables/table_cells.hpp"

namespace gputrain {

// Throws InputError for a row that has no value there.
SplitKeys read_split_columns(const TableCells& cells, const TableOptions& options);

}  // namespace gputrain
