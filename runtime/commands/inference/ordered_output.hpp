// Writes a long output whose parts arrive in any order, without holding it in memory.
#pragma once

#include <fstream>
#include <map>

#include "runtime/base/files.hpp"

namespace gputrain {

// Nothing reaches the destination before `finish`, so a command that fails leaves an earlier file as it was.
// Every function throws RunError.
class OrderedOutput {
 public:
  // Without a file, the output goes to stdout.
  OrderedOutput(std::optional<fs::path> file, const std::string& header);

  // Adds the entries of consecutive samples, of which the first has the index `first`.
  void add(int first, std::span<const std::string> entries);
  void finish(const std::string& trailer);

 private:
  struct Part {
    std::streamoff offset = 0;
    std::streamsize size = 0;
  };

  std::optional<fs::path> file_;
  fs::path staged_as_;
  std::optional<StagedFile> staged_;
  int next_ = -1;  // The sample that the staged file needs next. The header counts as sample -1.
  // The parts that cannot be staged yet wait in a temporary file, and are listed by their first sample.
  std::fstream spool_;
  std::map<int, Part> waiting_;
};

}  // namespace gputrain
