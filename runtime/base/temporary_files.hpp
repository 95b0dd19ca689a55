// Files and folders that are removed again.
#pragma once

#include <utility>
#include <vector>

#include "runtime/base/files.hpp"

namespace gputrain {

// Records changes to files and folders, and undoes them when it is destroyed, unless `keep` was called.
class TentativeFiles {
 public:
  TentativeFiles() = default;
  TentativeFiles(const TentativeFiles&) = delete;

  ~TentativeFiles() {
    for (; !changes_.empty(); changes_.pop_back()) {
      const auto& [path, previous_contents] = changes_.back();
      try {
        previous_contents ? replace_file(path, *previous_contents) : static_cast<void>(fs::remove(path));
      } catch (const std::exception&) {
        // The error that caused the rollback matters more than a failure to roll back.
      }
    }
  }

  // Registers a file or folder that the caller has just created, so that a rollback removes it. Returns
  // `path`.
  fs::path adopt(const fs::path& path) { return changes_.emplace_back(path, std::nullopt).first; }

  // Writes a file, and creates any missing folders above it.
  void write(const fs::path& file, std::string_view contents) {
    create_folder(file.parent_path());
    changes_.emplace_back(
        file, fs::exists(file) ? std::optional(read_file(file, "the file", 1 << 30)) : std::nullopt);
    replace_file(file, contents);
  }

  void create_folder(const fs::path& folder) {
    if (fs::exists(folder)) return;
    create_folder(folder.parent_path());
    if (fs::create_directory(folder)) adopt(folder);
  }

  void keep() { changes_.clear(); }

 private:
  // Each entry is a path and its previous contents, which are absent if the path is new.
  std::vector<std::pair<fs::path, std::optional<std::string>>> changes_;
};

// A temporary folder, such as for the logs of a command that writes no run folder.
class ScratchFolder {
 public:
  ScratchFolder() : path_(fs::path(environment_variable("TMPDIR").value_or("/tmp")) / "gputrain-XXXXXX") {
    const std::lock_guard lock(staged_files().mutex);
    checked(mkdtemp(path_.data()) != nullptr ? 0 : -1, "create a folder in $TMPDIR, or without that in /tmp");
    staged_files().paths.insert(path_);
  }

  ScratchFolder(const ScratchFolder&) = delete;

  // The folder is kept if an exception is propagating, because the error message may refer to a log in it.
  ~ScratchFolder() {
    const std::lock_guard lock(staged_files().mutex);
    staged_files().paths.extract(path_);
    if (std::error_code ignored; std::uncaught_exceptions() == 0) fs::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace gputrain
