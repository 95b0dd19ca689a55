// A lock that keeps two runs out of one folder. It relies only on exclusive file creation, because on shared
// file systems flock may fail or apply to one node only. It never compares the clocks of different machines.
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

  // Takes the lock, or returns null if a live run holds it. Detecting that an owner on another machine has
  // died takes ten seconds. Throws fs::filesystem_error.
  static std::unique_ptr<FolderLock> try_lock(const fs::path& folder);

  // Returns whether a live run holds the lock, without taking it. It may take as long, and throws the same.
  static bool is_locked(const fs::path& folder);

  FolderLock(fs::path file, std::string owner);
  ~FolderLock();

  // Returns false if the lock file was removed, or if this process was suspended for so long that another run
  // took the lock over.
  bool is_held();

 private:
  void heartbeat();

  fs::path file_;
  std::string owner_;
  std::mutex mutex_;
  std::uint64_t heartbeat_count_ = 0;
  Stopwatch since_heartbeat_;
  bool is_held_ = true;
  std::optional<Ticker> ticker_;
};

}  // namespace gputrain
