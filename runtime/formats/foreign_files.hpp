// Recognises the kinds of file that people often give in place of one that gputrain reads.
#pragma once

#include <string_view>

#include "runtime/base/files.hpp"

namespace gputrain {

// A Parquet file is read only under such a name, and is foreign under any other.
bool is_parquet(const fs::path& file);

// Throws an InputError that says what the file is and how to convert it, if it is of a known kind that
// gputrain does not read. `start` holds the file's first bytes; a kilobyte is enough.
void refuse_foreign_file(const fs::path& file, std::string_view start);

// Does the same for a file that has not been opened. A file that cannot be read passes.
void refuse_foreign_file(const fs::path& file);

}  // namespace gputrain
