// An Array has the element type and the order of its file, which is in the IDX or the .npy format.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "nn/core/tensor.hpp"
#include "runtime/base/files.hpp"
#include "runtime/os/shared_memory.hpp"

namespace gputrain {

struct ElementType {
  enum Kind { boolean, unsigned_integer, signed_integer, floating, brain_floating };

  Kind kind = unsigned_integer;
  int bytes = 1;
  bool big_endian = false;

  // Returns whether the type is uint8.
  bool is_byte() const { return kind == unsigned_integer && bytes == 1; }
  // Returns the value of the element that starts at `element`.
  double decode(const std::uint8_t* element) const;
};

// A MappedFile is an array file that is memory-mapped instead of being read into memory.
struct MappedFile {
  SharedMemory memory;
  std::size_t header_bytes = 0;
  FileStamp stamp;  // The file's stamp when it was mapped.
};

struct Array {
  std::string name;  // The array's name in messages, usually its file's path.
  std::vector<std::int64_t> dimensions;
  ElementType type;
  bool fortran_order = false;  // True if the first axis varies fastest.
  // The elements are in exactly one of `bytes`, `mapped` and `borrowed`.
  std::vector<std::uint8_t> bytes;
  std::shared_ptr<const MappedFile> mapped;
  const std::uint8_t* borrowed = nullptr;  // Memory that the calling program owns.

  std::int64_t samples() const { return dimensions.front(); }
  std::int64_t size() const;
  const std::uint8_t* data() const {
    if (borrowed != nullptr) return borrowed;
    return mapped ? reinterpret_cast<const std::uint8_t*>(mapped->memory.data()) + mapped->header_bytes
                  : bytes.data();
  }
  std::vector<std::int64_t> strides() const;  // Strides count elements, not bytes.
  // Throws InputError if the array is mapped, and its file has been written to since.
  void check_unchanged() const;
  double at(std::int64_t index) const { return type.decode(data() + index * type.bytes); }
};

// read_idx and read_npy also accept gzipped files, and throw InputError. They map an uncompressed file of at
// least `min_mapped_bytes` instead of reading it.
Array read_idx(const fs::path& file, std::size_t min_mapped_bytes);
Array read_npy(const fs::path& file, std::size_t min_mapped_bytes);

struct NpyHeader {
  Array array;  // It has no elements.
  std::int64_t bytes = 0;
};

NpyHeader read_npy_header_of(const fs::path& file);
// Returns the start of a .npy file, which always has 128 bytes. `type` is NumPy's name for it, such as "<f4".
std::string format_npy_header(std::string_view type, const nn::Dims& shape);

// Returns the size of the array's data in bytes. Throws InputError if the array is empty or too large to
// index, or if `in_memory` is set and the data exceeds this machine's memory.
std::size_t checked_byte_count(const Array& header, bool in_memory = true);

}  // namespace gputrain
