// Reads and writes files of tokens: .npy files with one axis, and the .bin files of nanoGPT and llm.c.
#pragma once

#include "runtime/formats/array.hpp"

namespace gputrain {

// No file stays open or mapped, so a data set may have any number of them, and takes no memory. Every
// function throws InputError.
class TokenFile {
 public:
  // Reads only the header.
  explicit TokenFile(fs::path path);

  const fs::path& path() const { return path_; }
  const FileStamp& stamp() const { return stamp_; }
  std::int64_t size() const { return size_; }
  // Fills `tokens` from the index `first` on, and checks that each is in the vocabulary. Several threads may
  // read at once.
  void read(std::int64_t first, std::span<int> tokens, int vocabulary) const;

 private:
  void read_npy_header();
  void read_bin_header(const InputFile& input);
  [[noreturn]] void fail(const std::string& problem) const;

  fs::path path_;
  FileStamp stamp_;
  ElementType type_{ElementType::unsigned_integer, 2};
  std::int64_t size_ = 0, header_bytes_ = 0;
};

// Writes a .npy file of int32 tokens, which appears only when it is complete. Several processes may write the
// same file at once. Its functions throw RunError.
class TokenWriter {
 public:
  TokenWriter(fs::path path, fs::perms permissions);

  void append(std::span<const int> tokens);
  void commit();

 private:
  fs::path path_, staged_as_;
  StagedFile staged_;
  std::string buffer_;
  std::int64_t count_ = 0;
};

}  // namespace gputrain
