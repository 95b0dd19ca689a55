// A Catalog is a list of numbers and a list of byte strings in shared memory. It tells workers where to find
// samples that are not stored ready for use: their rows or labels, and their file names or decoded pixels.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "runtime/os/shared_memory.hpp"

namespace gputrain {

// The memory starts with 64-bit integers: the count of numbers, the count of texts, the numbers, the offset
// of each text, and the offset of the end. The texts' bytes follow.
class Catalog {
 public:
  // Writes a catalog into new shared memory.
  static SharedMemory pack(std::span<const std::int64_t> numbers, std::span<const std::string> texts) {
    std::vector<std::int64_t> table{std::ssize(numbers), std::ssize(texts)};
    table.insert(table.end(), numbers.begin(), numbers.end());
    table.push_back(static_cast<std::int64_t>((table.size() + texts.size() + 1) * sizeof(std::int64_t)));
    for (const std::string& text : texts) table.push_back(table.back() + std::ssize(text));
    SharedMemory memory = SharedMemory::create(table.back());
    auto* next = reinterpret_cast<char*>(
        std::copy(table.begin(), table.end(), reinterpret_cast<std::int64_t*>(memory.data())));
    for (const std::string& text : texts) next += text.copy(next, text.size());
    return memory;
  }

  // Reads a catalog that `pack` wrote. `memory` must outlive the Catalog.
  explicit Catalog(const SharedMemory& memory)
      : table_(reinterpret_cast<const std::int64_t*>(memory.data())) {}

  std::int64_t number(std::size_t index) const { return table_[2 + index]; }
  std::string_view text(std::size_t index) const {
    const std::int64_t* start = table_ + 2 + table_[0] + index;
    return {reinterpret_cast<const char*>(table_) + start[0], static_cast<std::size_t>(start[1] - start[0])};
  }

 private:
  const std::int64_t* table_;
};

}  // namespace gputrain
