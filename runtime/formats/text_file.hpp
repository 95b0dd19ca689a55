// Reads text files, gzipped or not, and converts them to UTF-8.
#pragma once

#include <optional>
#include <string>

#include "runtime/base/files.hpp"

namespace gputrain {

// Returns a file's bytes, unpacked if it is gzipped. The limit applies to the result. Throws InputError,
// whose message calls the file `what`.
std::string read_unpacked(const fs::path& file, std::string_view what, std::size_t max_bytes);

// Returns whether iconv knows an encoding of that name.
bool is_known_encoding(const std::string& name);

bool is_utf8(const std::string& bytes);

// Converts from the encoding that a byte order mark states, else from `encoding`, else from UTF-8, and
// removes the mark. Throws an InputError that names the file and the line if the bytes are not such text. The
// error suggests saving the file as `usual_format`. If `is_only_file` is true, it also suggests
// data.encoding, which applies to every file.
std::string to_utf8(const fs::path& file, std::string bytes, const std::optional<std::string>& encoding,
                    std::string_view usual_format, bool is_only_file = false);

}  // namespace gputrain
