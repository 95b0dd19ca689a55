// Lets a program show the progress of long work on files, such as a download.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace gputrain {

// `activity` is a phrase such as "downloading NAME". The counts are in bytes, and are 0 during a wait.
using OnProgress = std::function<void(const std::string& activity, std::uint64_t done, std::uint64_t size)>;

inline OnProgress& on_file_progress() {
  static OnProgress callback;
  return callback;
}

// Work on less than 1 MiB ends too soon to be worth showing.
inline void report_file_progress(const std::string& activity, std::uint64_t done, std::uint64_t size) {
  if (on_file_progress() && size > 1 << 20) on_file_progress()(activity, done, size);
}

}  // namespace gputrain
