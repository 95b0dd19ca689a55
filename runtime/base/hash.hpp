// Computes CRC-32 checksums as eight hexadecimal digits, for names and comparisons.
#pragma once

#include <fmt/format.h>
#include <zlib.h>

#include <future>
#include <span>
#include <string>
#include <vector>

namespace gputrain {

class Checksum {
 public:
  void add(std::span<const std::byte> bytes) {
    crc_ = crc32_z(crc_, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  }
  std::string text() const { return fmt::format("{:08x}", crc_); }

 private:
  uLong crc_ = 0;
};

template <class Range>
std::string fingerprint(const Range& values) {
  Checksum checksum;
  checksum.add(std::as_bytes(std::span(values)));
  return checksum.text();
}

// Returns the same result as `fingerprint`, but uses several threads for large inputs.
inline std::string fingerprint_in_parallel(std::span<const std::byte> bytes) {
  const std::size_t part_size = std::max<std::size_t>(bytes.size() / 8 + 1, 4 << 20);
  std::vector<std::future<uLong>> parts;
  for (std::size_t start = 0; start < bytes.size(); start += part_size) {
    parts.push_back(std::async(std::launch::async, crc32_z, 0, reinterpret_cast<const Bytef*>(&bytes[start]),
                               std::min(part_size, bytes.size() - start)));
  }
  uLong crc = 0;
  for (std::size_t i = 0; i < parts.size(); ++i)
    crc = crc32_combine(crc, parts[i].get(),
                        static_cast<z_off_t>(std::min(part_size, bytes.size() - i * part_size)));
  return fmt::format("{:08x}", crc);
}

}  // namespace gputrain
