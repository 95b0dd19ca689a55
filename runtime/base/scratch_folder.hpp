// ScratchFolder is a temporary folder. It holds the workers' logs for commands that write no run folder.
#pragma once

#include "runtime/base/files.hpp"

namespace gputrain {

class ScratchFolder {
 public:
  ScratchFolder() : path_(fs::temp_directory_path() / "gputrain-XXXXXX") {
    checked(mkdtemp(path_.data()) != nullptr ? 0 : -1, "create a temporary folder");
  }

  ScratchFolder(const ScratchFolder&) = delete;

  // The folder is kept if an exception is propagating, because the error message may refer to a log in it.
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
