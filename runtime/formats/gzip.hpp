// Reads a file from front to back, and unpacks it if it is gzipped.
#pragma once

#include <zlib.h>

#include <vector>

#include "runtime/base/files.hpp"

namespace gputrain {

// zlib's gzread would be shorter, but it takes some files that were cut off for whole ones.
class UnpackingReader {
 public:
  // Both functions throw an InputError whose message calls the file `what`. The file may be a pipe.
  UnpackingReader(fs::path file, std::string_view what);
  UnpackingReader(const UnpackingReader&) = delete;
  ~UnpackingReader() { inflateEnd(&stream_); }

  // Returns the number of bytes read. It is less than asked for only at the end of a file that is intact.
  std::size_t read(std::span<std::byte> bytes);
  bool is_gzipped() const { return is_gzipped_; }

 private:
  // Reads on until `count` bytes are buffered, and returns false if the file ends before that.
  bool buffer(std::size_t count);
  bool starts_gzip();
  [[noreturn]] void fail(const std::string& cause, const char* remedy) const;

  fs::path file_;
  std::string what_;
  FileDescriptor input_;
  std::vector<Bytef> packed_ = std::vector<Bytef>(1 << 18);
  z_stream stream_{};
  bool is_gzipped_ = false, has_ended_ = false;
};

}  // namespace gputrain
