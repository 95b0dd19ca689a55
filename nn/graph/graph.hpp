// A graph is a set of buffers, and programs that are flat lists of ops over those buffers.
#pragma once

#include <vector>

#include "nn/graph/op.hpp"

namespace gputrain::nn {

using Program = std::vector<Op>;

inline void append(Program& program, const Program& more) {
  program.insert(program.end(), more.begin(), more.end());
}

enum class Lifetime : std::uint8_t {
  temporary,     // Lives in the arena, from its first use to its last within one program.
  persistent,    // Keeps its contents between programs, and starts as zeros.
  host_visible,  // Is persistent, and the host can use it without waiting for the device.
};

struct Buffer {
  std::size_t bytes = 0;
  Lifetime lifetime = Lifetime::temporary;
  bool is_frozen = false;  // True if it holds frozen parameters, which only the host writes.
};

struct Graph {
  std::vector<Buffer> buffers;
  std::vector<Program> programs;

  // Adds a buffer, and returns the tensor that covers it.
  Tensor add(const Shape& shape, DType type, Lifetime lifetime = Lifetime::temporary) {
    buffers.push_back({shape.size() * size_of(type), lifetime});
    return {static_cast<int>(buffers.size()) - 1, 0, shape, type};
  }

  Tensor add_like(const Tensor& other) { return add(other.shape, other.type); }

  // Adds a buffer of bytes with one row for each of `count` plain structs.
  template <class Record>
  Tensor add_records(std::size_t count, Lifetime lifetime) {
    return add({static_cast<int>(count), 1, 1, sizeof(Record)}, DType::u8, lifetime);
  }

  // Returns the program's index, which Backend::run takes.
  int add_program(Program program) {
    programs.push_back(std::move(program));
    return static_cast<int>(programs.size()) - 1;
  }

  bool is_temporary(const Tensor& tensor) const {
    return buffers[tensor.buffer].lifetime == Lifetime::temporary;
  }
};

}  // namespace gputrain::nn
