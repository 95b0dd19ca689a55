// Turns a table's cells into numbers: the inputs, the targets, and the keys by which its rows are split.
#pragma once

#include "runtime/data/split.hpp"
#include "runtime/formats/array.hpp"
#include "runtime/kinds/tables/table_cells.hpp"

namespace gputrain {

// Returns a matrix with a value for each column, in which a category is its index.
Array encode_inputs(const TableCells& cells, const TableSchema& schema, std::vector<std::string>& notes);

// The columns `targets` hold classes if `has_labels` is set. If there are none, this returns zeros.
Array encode_targets(const TableCells& cells, const TableSchema& schema,
                     const std::vector<std::string>& targets, bool has_labels);

// Reads the columns that data.split_by and data.split_order name. Throws InputError if a row lacks a value.
SplitKeys read_split_columns(const TableCells& cells, const TableOptions& options);

}  // namespace gputrain
