// Turns a table's cells into matrices of numbers, by the columns and classes that a TableSchema names.
#pragma once

#include "runtime/formats/array.hpp"
#include "runtime/kinds/tables/table_cells.hpp"

namespace gputrain {

// A missing value is the column's fill, or NaN until it has one. `stated_order` is data.date_order.
std::vector<double> read_quantities(const TableCells& cells, const Column& input,
                                    std::optional<DateOrder> stated_order);

// A category becomes its index.
Array encode_inputs(const TableCells& cells, const TableSchema& schema, std::optional<DateOrder> stated_order,
                    std::vector<std::string>& notes);

// `targets` names columns, which hold classes if `has_labels` is set. Without any, the result is a column of
// zeros.
Array encode_targets(const TableCells& cells, const TableSchema& schema,
                     const std::vector<std::string>& targets, bool has_labels);

}  // namespace gputrain
