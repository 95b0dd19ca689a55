// Reads the columns that data.split_by and data.split_order name.
#pragma once

#include "runtime/data/array_pair.hpp"
#include "runtime/data/table_cells.hpp"

namespace gputrain {

// Throws InputError for a row that has no value there.
SplitKeys read_split_columns(const TableCells& cells, const DataSettings& data);

}  // namespace gputrain
