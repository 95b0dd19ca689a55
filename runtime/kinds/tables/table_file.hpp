// Opens a table's file as the options and the model's schema say: its compression, encoding and header.
#pragma once

#include "runtime/kinds/tables/table_cells.hpp"

namespace gputrain {

// The table must have the `targets` and the columns of `schema`. Throws InputError.
TableCells open_table(const fs::path& file, const TableOptions& options, const TableSchema& schema,
                      const std::vector<std::string>& targets);

}  // namespace gputrain
