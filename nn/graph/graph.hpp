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
  paged,         // Lives there too, and holds parameters or their gradients. Such a buffer is a *page*.
  persistent,    // Keeps its contents between programs, and starts as zeros.
  host_visible,  // Is persistent, and the host can use it without waiting for the device.
  offloaded,     // Lasts in the host's memory. It is frozen and alike on all ranks, so they may share it.
};

struct Buffer {
  std::size_t bytes = 0;
  Lifetime lifetime = Lifetime::temporary;
  bool is_frozen = false;  // True if it holds frozen parameters, which only the host writes.
  Tensor share;  // For a page, this is the lasting copy of this rank's part. The ranks' parts are equal.

  bool is_in_arena() const { return lifetime == Lifetime::temporary || lifetime == Lifetime::paged; }
};

// A stretch of a tensor's values that one rank keeps.
struct Piece {
  std::int64_t first = 0, size = 0;  // Within that tensor.
  int owner = 0;                     // It is 0 if every rank keeps them.
  Tensor stored;                     // Where they last. It is absent if this rank does not keep them.
};

// Divides `count` values from the index `first` on, of a buffer that consists of one part like `share` for
// each rank.
inline std::vector<Piece> pieces_of_shares(std::int64_t first, std::int64_t count, const Tensor& share,
                                           int own_share) {
  std::vector<Piece> pieces;
  for (std::int64_t done = 0; done < count; done += pieces.back().size) {
    const std::int64_t in_share = (first + done) % share.size();
    const std::int64_t size = std::min(share.size() - in_share, count - done);
    const auto owner = static_cast<int>((first + done) / share.size());
    pieces.push_back({done, size, owner});
    if (owner == own_share)
      pieces.back().stored = share.slice(in_share, vector_shape(static_cast<int>(size)));
  }
  return pieces;
}

struct Graph {
  std::vector<Buffer> buffers;
  std::vector<Program> programs;
  std::vector<int> pages;    // The pages of parameters, in the order of the forward pass.
  int rank = 0;              // This picks the rank's share of a page.
  bool is_emulated = false;  // If true, the other ranks do not exist, and send nothing.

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
  bool is_paged(const Tensor& tensor) const {
    return tensor && buffers[tensor.buffer].lifetime == Lifetime::paged;
  }
  // Returns the number of ranks among which a tensor's buffer is divided.
  int shares_of(const Tensor& tensor) const {
    return is_paged(tensor)
               ? static_cast<int>(buffers[tensor.buffer].bytes / buffers[tensor.buffer].share.bytes())
               : 1;
  }
  bool has_divided_pages() const {
    return std::ranges::any_of(pages, [&](int page) { return shares_of({page}) > 1; });
  }

  // Returns where the values of a persistent or paged tensor last.
  std::vector<Piece> pieces_of(const Tensor& tensor) const {
    if (!is_paged(tensor)) return {{0, tensor.size(), 0, tensor}};
    return pieces_of_shares(tensor.offset, tensor.size(), buffers[tensor.buffer].share,
                            rank % shares_of(tensor));
  }
};

}  // namespace gputrain::nn
