// Reads Parquet files through the helper gputrain-parquet, which is the only program that loads Apache Arrow.
// That library is thus optional, and cannot clash with a host program's own copy.
#pragma once

#include "runtime/formats/foreign_files.hpp"

namespace gputrain {

// Returns the rows as JSON Lines, in which every row has every column. Throws InputError.
std::string read_parquet_rows(const fs::path& file, std::size_t max_bytes);

}  // namespace gputrain
