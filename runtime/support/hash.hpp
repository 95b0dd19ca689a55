// A short fingerprint of bytes, for names and comparisons.
#pragma once

#include <fmt/format.h>
#include <zlib.h>

#include <span>
#include <string>

namespace gputrain {

template <class Range>
std::string fingerprint(const Range& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return fmt::format("{:08x}", crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

}  // namespace gputrain
