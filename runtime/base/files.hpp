// Reading users' files, and writing ours so that they are whole or absent.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gputrain {

namespace fs = std::filesystem;

// Throws InputError, with `what` (such as "the config") in the message.
std::string read_file(const fs::path& file, std::string_view what, std::size_t max_bytes);

// As an InputError, for a path of the user's that cannot even be looked at.
[[noreturn]] void fail_to_read(const fs::filesystem_error& error);

// For the kernel's one-line files, which may be absent.
std::optional<std::string> read_first_line(const fs::path& file);

// The fields of /proc/PID/stat from the state on; none if there is no such process.
std::vector<std::string> process_status(const std::string& pid);

constexpr std::string_view partial_suffix = ".partial";

// All throw RunError. A staged file is on the disk under its name plus partial_suffix. Committing gives it
// its name, and once that returns, a power cut cannot undo it. `staged_as` is the name that stage_file was
// given, if that was another.
void stage_file(const fs::path& file, std::string_view contents, fs::perms permissions = fs::perms{0666});
void commit_file(const fs::path& file, const fs::path& staged_as = {});
void replace_file(const fs::path& file, std::string_view contents);  // both steps
// Replaces a plain file, and writes through a link, a pipe or a device.
void write_output(const fs::path& file, std::string_view contents);
void append_to_file(const fs::path& file, std::string_view contents);
// Waits until a file or folder is on the disk, if it exists.
void sync_to_disk(const fs::path& path);

// $variable, or the folder that the XDG specification gives under $HOME, with "gputrain" appended.
std::optional<fs::path> xdg_folder(const char* variable, const char* under_home);

}  // namespace gputrain
