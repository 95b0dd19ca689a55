// An array as a file holds it, and the readers of the formats that hold one.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/base/files.hpp"
#include "runtime/os/shared_memory.hpp"

namespace gputrain {

struct ElementType {
  enum Kind { boolean, unsigned_integer, signed_integer, floating, brain_floating };

  Kind kind = unsigned_integer;
  int bytes = 1;
  bool big_endian = false;

  bool is_byte() const { return kind == unsigned_integer && bytes == 1; }
  double decode(const std::uint8_t* element) const;
};

// A file that stays on the disk.
struct MappedFile {
  SharedMemory memory;
  std::size_t header_bytes = 0;
};

struct Array {
  std::string name;  // its file, for messages
  std::vector<std::int64_t> dimensions;
  ElementType type;
  bool fortran_order = false;
  std::vector<std::uint8_t> bytes;
  std::shared_ptr<const MappedFile> mapped;  // in place of `bytes`
  const std::uint8_t* borrowed = nullptr;    // likewise, from the host program

  std::int64_t samples() const { return dimensions.front(); }
  std::int64_t size() const;
  const std::uint8_t* data() const {
    if (borrowed != nullptr) return borrowed;
    return mapped ? reinterpret_cast<const std::uint8_t*>(mapped->memory.data()) + mapped->header_bytes
                  : bytes.data();
  }
  std::vector<std::int64_t> strides() const;  // in elements
  double at(std::int64_t index) const { return type.decode(data() + index * type.bytes); }
  std::string shape_text() const;
};

// Both read gzipped files too, and throw InputError. A plain file of `map_from` bytes or more is mapped, not
// read.
Array read_idx(const fs::path& file, std::size_t map_from);
Array read_npy(const fs::path& file, std::size_t map_from);

// Throws InputError unless the dimensions are sane and, if it is to be held there, their data would fit in
// this machine's memory.
std::size_t checked_byte_count(const Array& header, bool in_memory = true);

}  // namespace gputrain
