#include "runtime/formats/gzip.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <cstring>

namespace gputrain {

UnpackingReader::UnpackingReader(fs::path file, std::string_view what)
    : file_(std::move(file)), what_(what), input_(open(file_.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (!input_) fail(errno_text(), "check the path; in a config file it is relative to that file");
  stream_.next_in = packed_.data();
  is_gzipped_ = starts_gzip();
  constexpr int gzip_window_bits = MAX_WBITS + 16;  // zlib takes the 16 to mean a gzip header and trailer.
  if (is_gzipped_ && inflateInit2(&stream_, gzip_window_bits) != Z_OK) throw std::bad_alloc();
}

std::size_t UnpackingReader::read(std::span<std::byte> bytes) {
  std::size_t done = 0;
  while (done < bytes.size() && !has_ended_) {
    const bool has_input = buffer(1);
    const auto room = static_cast<uInt>(std::min<std::size_t>(bytes.size() - done, 1 << 30));
    if (!is_gzipped_) {
      const uInt count = std::min(room, stream_.avail_in);
      std::memcpy(&bytes[done], stream_.next_in, count);
      stream_.next_in += count;
      stream_.avail_in -= count;
      done += count;
      has_ended_ = !has_input;
      continue;
    }
    stream_.next_out = reinterpret_cast<Bytef*>(&bytes[done]);
    stream_.avail_out = room;
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END)
      fail(stream_.msg != nullptr ? stream_.msg : "it is truncated, with an unexpected end",
           "copy or download it again");
    done += room - stream_.avail_out;
    if (status != Z_STREAM_END) continue;
    has_ended_ = !starts_gzip();  // Gzipped files may have been joined into one.
    inflateReset(&stream_);
  }
  return done;
}

bool UnpackingReader::buffer(std::size_t count) {
  while (stream_.avail_in < count) {
    std::memmove(packed_.data(), stream_.next_in, stream_.avail_in);
    stream_.next_in = packed_.data();
    const ssize_t got = retrying(
        [&] { return ::read(input_.get(), &packed_[stream_.avail_in], packed_.size() - stream_.avail_in); });
    if (got < 0) fail(errno_text(), "check the path");
    if (got == 0) return false;
    stream_.avail_in += got;
  }
  return true;
}

bool UnpackingReader::starts_gzip() {
  return buffer(2) && stream_.next_in[0] == 0x1f && stream_.next_in[1] == 0x8b;
}

void UnpackingReader::fail(const std::string& cause, const char* remedy) const {
  throw InputError(fmt::format("cannot read {} {}: {}\n{}", what_, file_.string(), cause, remedy));
}

}  // namespace gputrain
