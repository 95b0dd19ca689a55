// Writes a long output whose parts arrive in any order, without holding it in memory.
#pragma once

#include <fstream>
#include <iostream>
#include <map>

#include "runtime/base/temporary_files.hpp"

namespace gputrain {

// Nothing reaches the destination before `finish`, so a command that fails leaves an earlier file as it was.
// Every function throws RunError.
class OrderedOutput {
 public:
  // Without a file, the output goes to stdout.
  // The spool's folder is removed at once, so the file goes with this process however that ends.
  OrderedOutput(std::optional<fs::path> file, const std::string& header)
      : file_(std::move(file)),
        spool_(ScratchFolder().path() + "/spool", std::ios::in | std::ios::out | std::ios::trunc) {
    if (file_ && !is_written_through(*file_))
      staged_.emplace(staged_as_ = own_staging_name(*file_), permissions_like(*file_));
    add(-1, {&header, 1});
  }

  // Adds the entries of consecutive samples, of which the first has the index `first`.
  void add(int first, std::span<const std::string> entries) {
    std::string bytes;
    bytes.reserve(entries.size() * entries.front().size());
    for (const std::string& entry : entries) bytes += entry;
    if (staged_ && first == next_) {
      next_ += static_cast<int>(entries.size());
      return staged_->append(bytes);
    }
    waiting_[first] = {spool_.tellp(), std::ssize(bytes)};
    if (!(spool_ << bytes << std::flush)) fail_to_write(fs::temp_directory_path());
  }

  void finish(const std::string& trailer) {
    add(std::numeric_limits<int>::max(), {&trailer, 1});
    std::ofstream opened;
    if (file_ && !staged_) opened.open(*file_);
    std::ostream& stream = file_ ? opened : std::cout;
    std::string bytes;
    for (const auto& [first, part] : waiting_) {
      bytes.resize(part.size);
      if (!spool_.seekg(part.offset).read(bytes.data(), part.size)) fail_to_write(fs::temp_directory_path());
      if (staged_)
        staged_->append(bytes);
      else if (!(stream << bytes << std::flush))
        fail_to_write(file_.value_or("the result to stdout"));
    }
    if (!staged_) return;
    staged_->finish();
    commit_file(*file_, staged_as_);
  }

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
