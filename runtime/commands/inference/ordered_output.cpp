#include "runtime/commands/inference/ordered_output.hpp"

#include <iostream>

#include "runtime/base/scratch_folder.hpp"

namespace gputrain {

// The spool's folder is removed at once, so the file goes with this process however that ends.
OrderedOutput::OrderedOutput(std::optional<fs::path> file, const std::string& header)
    : file_(std::move(file)),
      spool_(ScratchFolder().path() + "/spool", std::ios::in | std::ios::out | std::ios::trunc) {
  if (file_ && !is_written_through(*file_))
    staged_.emplace(staged_as_ = own_staging_name(*file_), permissions_like(*file_));
  add(-1, {&header, 1});
}

void OrderedOutput::add(int first, std::span<const std::string> entries) {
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

void OrderedOutput::finish(const std::string& trailer) {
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

}  // namespace gputrain
