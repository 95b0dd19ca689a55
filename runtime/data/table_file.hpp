// Opens a table's file as the settings and the model's encoding say: its compression, encoding and header.
#pragma once

#include "runtime/data/table_cells.hpp"

namespace gputrain {

// The table must have the `targets` and the columns of `encoding`. Throws InputError.
TableCells open_table(const fs::path& file, const TableSettings& settings, const Encoding& encoding,
                      const std::vector<std::string>& targets);

}  // namespace gputrain
