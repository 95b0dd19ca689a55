// Reads a column whose cells each list several labels.
#pragma once

#include "runtime/kinds/tables/table_cells.hpp"

namespace gputrain {

// Returns whether a cell is a list as Python or JSON writes one, like ['dog', 'sky'].
bool is_written_as_list(std::string_view cell);

// An empty cell has no label.
std::vector<std::string> labels_in(const std::string& cell, const std::string& separator, DataRules rules);
// Returns all labels of the column, in alphabetical order. Throws InputError for two that differ only in
// case.
std::vector<std::string> find_labels(const TableCells& cells, std::size_t column,
                                     const std::string& separator);

}  // namespace gputrain
