// Computes CRC-32 checksums as eight hexadecimal digits, for names and comparisons.
#pragma once

#include <fmt/format.h>
#include <zlib.h>

#include <functional>
#include <future>
#include <span>
#include <string>
#include <vector>

#include "runtime/base/files.hpp"

namespace gputrain {

class Checksum {
 public:
  // Continues as if the `size` bytes that `later` has seen were added.
  void append(const Checksum& later, std::uint64_t size) {
    crc_ = crc32_combine(crc_, later.crc_, static_cast<z_off_t>(size));
  }
  void add(std::span<const std::byte> bytes) {
    crc_ = crc32_z(crc_, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  }
  std::uint32_t value() const { return static_cast<std::uint32_t>(crc_); }
  std::string text() const { return fmt::format("{:08x}", crc_); }

 private:
  uLong crc_ = 0;
};

// Returns a 64-bit hash for finding duplicates in memory. It is never stored, since it may differ between
// builds.
template <class Range>
std::uint64_t hash_of(const Range& values) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(values));
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

template <class Range>
std::string fingerprint(const Range& values) {
  Checksum checksum;
  checksum.add(std::as_bytes(std::span(values)));
  return checksum.text();
}

// Returns the checksum of `size` bytes of a file, from `offset` on, using several threads. Throws InputError.
inline Checksum checksum_of_part(const InputFile& file, std::uint64_t offset, std::uint64_t size) {
  const std::uint64_t part_size = std::max<std::uint64_t>(size / 8 + 1, 4 << 20);
  std::vector<std::future<Checksum>> parts;
  for (std::uint64_t start = 0; start < size; start += part_size) {
    parts.push_back(std::async(std::launch::async, [&, start] {
      Checksum part;
      std::vector<std::byte> block;
      for (std::uint64_t done = start, end = std::min(size, start + part_size); done < end;
           done += block.size()) {
        block.resize(std::min<std::uint64_t>(1 << 20, end - done));
        file.read(offset + done, block);
        part.add(block);
      }
      return part;
    }));
  }
  Checksum whole;
  for (std::size_t i = 0; i < parts.size(); ++i)
    whole.append(parts[i].get(), std::min(part_size, size - i * part_size));
  return whole;
}

}  // namespace gputrain
