// Files and folders that are put back as they were, unless `keep` is called.
#pragma once

#include <utility>
#include <vector>

#include "runtime/base/files.hpp"

namespace gputrain {

class TentativeFiles {
 public:
  TentativeFiles() = default;
  TentativeFiles(const TentativeFiles&) = delete;

  ~TentativeFiles() {
    for (; !changes_.empty(); changes_.pop_back()) {
      const auto& [path, earlier] = changes_.back();
      try {
        earlier ? replace_file(path, *earlier) : static_cast<void>(fs::remove(path));
      } catch (const std::exception&) {
        // the error that led here matters more
      }
    }
  }

  // Something that has just been created.
  fs::path adopt(const fs::path& path) { return changes_.emplace_back(path, std::nullopt).first; }

  void write(const fs::path& file, std::string_view contents) {
    create_folder(file.parent_path());
    changes_.emplace_back(
        file, fs::exists(file) ? std::optional(read_file(file, "the file", 1 << 30)) : std::nullopt);
    replace_file(file, contents);
  }

  void keep() { changes_.clear(); }

 private:
  void create_folder(const fs::path& folder) {
    if (fs::exists(folder)) return;
    create_folder(folder.parent_path());
    if (fs::create_directory(folder)) adopt(folder);
  }

  std::vector<std::pair<fs::path, std::optional<std::string>>> changes_;
};

}  // namespace gputrain
