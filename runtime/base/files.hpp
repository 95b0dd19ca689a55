// Reads users' files, and writes ours so that each is either whole or absent.
#pragma once

#include <filesystem>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/base/posix.hpp"

namespace gputrain {

namespace fs = std::filesystem;

// Reads a whole file or pipe. Throws InputError, whose message calls the file `what`, such as "the config".
std::string read_file(const fs::path& file, std::string_view what, std::size_t max_bytes);

// A file's size and the time of its last write, by which a change to it can be noticed.
struct FileStamp {
  std::int64_t size = -1;  // -1 if there is no such file.
  std::int64_t written_ns = 0;

  static FileStamp of(int descriptor);
  static FileStamp of(const fs::path& file);
  // Returns a single number that almost always differs for different stamps.
  std::int64_t digest() const { return size ^ written_ns; }
};

// A regular file that is read in parts. Its functions throw InputError, as read_file does.
class InputFile {
 public:
  InputFile(fs::path path, std::string what);

  const fs::path& path() const { return path_; }
  std::uint64_t size() const { return stamp_.size; }
  int descriptor() const { return descriptor_.get(); }
  // Fills `bytes` with the file's contents from `offset` on. Several threads may read at once.
  void read(std::uint64_t offset, std::span<std::byte> bytes) const;
  // Returns up to `count` bytes, and fewer if the file ends before that.
  std::string read_string(std::uint64_t offset, std::size_t count) const;
  // Does what `read` does, and throws if the file has been written to since it was opened.
  void read_unchanged(std::uint64_t offset, std::span<std::byte> bytes) const;

 private:
  fs::path path_;
  std::string what_;
  FileDescriptor descriptor_;
  FileStamp stamp_;
};

// Throws a RunError with the cause that errno holds.
[[noreturn]] void fail_to_write(const fs::path& file);

// Throws the InputError for a data file whose stamp has changed.
[[noreturn]] void fail_as_changed(const fs::path& file);

// Rethrows an error about one of the user's paths as an InputError.
[[noreturn]] void fail_to_read(const fs::filesystem_error& error);

// Returns false for a path that cannot be reached, such as a broken link.
bool is_folder(const fs::path& path);

// Returns whether the last part of a path has wildcards, as train_*.bin does.
inline bool is_file_pattern(const fs::path& path) {
  return path.filename().string().find_first_of("*?[") != std::string::npos;
}

// Returns whether both paths lead to one file or folder that exists.
bool is_same_file(const fs::path& first, const fs::path& second);

// Returns nothing if the file is absent or empty. It is meant for the one-line files in /proc and /sys.
std::optional<std::string> read_first_line(const fs::path& file);

// Returns the fields of /proc/PID/stat, beginning with the state. Returns none if there is no such process.
std::vector<std::string> process_status(const std::string& pid);

// A file is written in two steps. Staging puts it on the disk under its name plus this suffix. Committing
// then renames it, and once that has returned, a power cut cannot undo it. All writing functions throw
// RunError.
constexpr std::string_view partial_suffix = ".partial";

// Stages a file in parts. Unless `finish` succeeds, the destructor removes what was written.
class StagedFile {
 public:
  explicit StagedFile(fs::path file, fs::perms permissions = fs::perms{0666});
  StagedFile(const StagedFile&) = delete;
  ~StagedFile();

  void append(std::string_view bytes);
  // Replaces bytes that were appended earlier. Nothing can be appended afterwards.
  void overwrite(std::uint64_t offset, std::string_view bytes);
  // Waits until the contents are on the disk.
  void finish();

 private:
  fs::path file_, partial_;
  FileDescriptor descriptor_;
  std::size_t unsent_bytes_ = 0;
  bool is_finished_ = false;
};

void stage_file(const fs::path& file, std::string_view contents, fs::perms permissions = fs::perms{0666});
// `staged_as` is the name under which the file was staged, if that is not `file`.
void commit_file(const fs::path& file, const fs::path& staged_as = {});
// Returns a name under which to stage a file that other processes may be writing too. It removes what killed
// processes have staged for that file.
fs::path own_staging_name(const fs::path& file);
// Returns whether the file was staged under such a name by a process that has died.
bool is_abandoned(const fs::path& file);
// The files and folders that a process removes when a signal ends it. That waits while the mutex is held.
struct StagedFiles {
  std::mutex mutex;
  std::multiset<fs::path> paths;
};
inline StagedFiles& staged_files() {
  static auto* files = new StagedFiles;  // It is never destroyed, since a signal may arrive during the exit.
  return *files;
}

// Stages and commits a file.
void replace_file(const fs::path& file, std::string_view contents);
// Returns the permissions for a file that is to replace this one, so that a private file stays private.
fs::perms permissions_like(const fs::path& file);
// Returns whether the path is that of a link, a pipe or a device, which an output must not replace.
bool is_written_through(const fs::path& file);
// Replaces a regular file and keeps its permissions, or writes through anything else.
void write_output(const fs::path& file, std::string_view contents);
void append_to_file(const fs::path& file, std::string_view contents);
// Waits until a file or folder is on the disk. Does nothing if it does not exist.
void sync_to_disk(const fs::path& path);

// Waits until no other process holds the file's lock. The lock lasts as long as the descriptor.
FileDescriptor lock_file(const fs::path& file, fs::perms permissions = fs::perms{0666});

// Returns gputrain's folder within the XDG folder that `variable` names. If the variable is not set, the XDG
// folder is `under_home` in $HOME.
std::optional<fs::path> xdg_folder(const char* variable, const char* under_home);

}  // namespace gputrain
