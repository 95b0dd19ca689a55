// An array as a file holds it, and the readers of the formats that hold one.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/support/files.hpp"

namespace gputrain {

struct ElementType {
  enum Kind { boolean, unsigned_integer, signed_integer, floating, brain_floating };

  Kind kind = unsigned_integer;
  int bytes = 1;
  bool big_endian = false;

  bool is_byte() const { return kind == unsigned_integer && bytes == 1; }
  double decode(const std::uint8_t* element) const;
};

struct Array {
  std::string name;  // its file, for messages
  std::vector<std::int64_t> dimensions;
  ElementType type;
  bool fortran_order = false;
  std::vector<std::uint8_t> bytes;

  std::int64_t samples() const { return dimensions.front(); }
  std::int64_t size() const { return std::ssize(bytes) / type.bytes; }
  std::vector<std::int64_t> strides() const;  // in elements
  double at(std::int64_t index) const { return type.decode(bytes.data() + index * type.bytes); }
  std::string shape_text() const;
};

// Both read gzipped files too, and throw InputError.
Array read_idx(const fs::path& file);
Array read_npy(const fs::path& file);

// Throws InputError unless the dimensions are sane and their data would fit in this machine's memory.
std::size_t checked_byte_count(const Array& header);

}  // namespace gputrain
