// Keeps two runs out of one folder. It needs only exclusive creation, since on shared file systems flock may
// fail or hold on one node alone, and it compares no clocks.
#pragma once

#include <mutex>
#include <optional>

#include "runtime/base/files.hpp"
#include "runtime/base/stopwatch.hpp"
#include "runtime/base/ticker.hpp"

namespace gputrain {

class FolderLock {
 public:
  static constexpr std::string_view file_prefix = ".lock-";

  // Null if a live run holds it. A dead owner on another machine takes ten seconds to tell. Throws
  // fs::filesystem_error.
  static std::unique_ptr<FolderLock> take(const fs::path& folder);

  FolderLock(fs::path file, std::string owner);
  ~FolderLock();

  // False after this process was suspended for so long that another took it for dead.
  bool is_held();

 private:
  void beat();

  fs::path file_;
  std::string owner_;
  std::mutex beating_;
  std::uint64_t beats_ = 0;
  Stopwatch since_beat_;
  bool is_held_ = true;
  std::optional<Ticker> ticker_;
};

}  // namespace gputrain
