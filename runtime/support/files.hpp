// Reading users' files, and writing ours so that they are whole or absent.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace gputrain {

namespace fs = std::filesystem;

// Throws InputError, with `what` (such as "the config") in the message.
std::string read_file(const fs::path& file, std::string_view what, std::size_t max_bytes);

// For the kernel's one-line files, which may be absent.
std::optional<std::string> read_first_line(const fs::path& file);

// Both throw RunError. The first writes to `file` plus this suffix, syncs, and renames.
constexpr std::string_view partial_suffix = ".partial";
void replace_file(const fs::path& file, std::string_view contents);
void append_to_file(const fs::path& file, std::string_view contents);

// $variable, or the folder that the XDG specification gives under $HOME, with "gputrain" appended.
std::optional<fs::path> xdg_folder(const char* variable, const char* under_home);

}  // namespace gputrain
