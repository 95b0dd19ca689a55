// Holds the workers' logs, for commands that leave no run folder.
#pragma once

#include "runtime/base/files.hpp"
#include "runtime/base/posix.hpp"

namespace gputrain {

class ScratchFolder {
 public:
  ScratchFolder() : path_(fs::temp_directory_path() / "gputrain-XXXXXX") {
    checked(mkdtemp(path_.data()) != nullptr ? 0 : -1, "create a temporary folder");
  }

  ScratchFolder(const ScratchFolder&) = delete;

  // It stays after a failure, whose message may point into it.
  ~ScratchFolder() {
    if (std::uncaught_exceptions() > 0) return;
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace gputrain
