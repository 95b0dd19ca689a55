// The ops that pick out a batch's learned tokens, which are those with a label, and divide them into chunks.
#pragma once

#include "nn/graph/op.hpp"
#include "nn/graph/sampling.hpp"

namespace gputrain::nn {

// One chunk's part of the list of learned positions. Its count is zero if the batch does not need it.
struct ChunkSpan {
  int first, count;

  // Returns -1 for a row of the chunk that is left empty.
  GPUTRAIN_PORTABLE int position_of(const int* learned, int row) const {
    return row < count ? learned[first + row] : -1;
  }
};

// There are `repeats` chunks of the largest size, and then `halvings` more, each half as large as the one
// before. Any number of tokens thus fills some of them, apart from a part of the smallest.
struct ChunkSizes {
  int largest = 0, repeats = 0, halvings = 0;

  GPUTRAIN_PORTABLE int count() const { return repeats + halvings; }
  GPUTRAIN_PORTABLE int size_of(int chunk) const {
    return chunk < repeats ? largest : largest >> (chunk - repeats + 1);
  }

  // A chunk is used if the later ones cannot hold all remaining tokens.
  GPUTRAIN_PORTABLE void divide(int tokens, ChunkSpan* spans) const {
    int later = 0;
    for (int chunk = 0; chunk < count(); ++chunk) later += size_of(chunk);
    for (int chunk = 0, first = 0; chunk < count(); first += spans[chunk++].count) {
      const int size = size_of(chunk);
      const int remaining = tokens - first;
      later -= size;
      spans[chunk] = {first, remaining <= later ? 0 : remaining < size ? remaining : size};
    }
  }
};

// Lists the learned positions in `learned`, in order, and writes a ChunkSpan for each chunk to `spans`.
struct FindLearned {
  static constexpr auto name = "find_learned";
  Tensor labels, row_mask, learned, spans;
  ChunkSizes sizes;

  Tensor span_of(int chunk) const { return spans.slice(2L * chunk, vector_shape(2)); }
  Access access() const { return {{labels, row_mask}, {learned, spans}}; }
};

// Copies one chunk's positions of x and their labels into a batch of one sample. Rows that are left empty get
// zeros and ignored_label.
struct GatherLearned {
  static constexpr auto name = "gather_learned";
  Tensor learned, span, x, labels, chunk, chunk_labels, chunk_mask;
  Access access() const { return {{learned, span, x, labels}, {chunk, chunk_labels, chunk_mask}}; }
};

// Copies a chunk's gradient back to its positions of dx, and leaves the others as they are.
struct ScatterLearned {
  static constexpr auto name = "scatter_learned";
  Tensor learned, span, dchunk, dx;
  Access access() const { return {{learned, span, dchunk, dx}, {dx}}; }
};

}  // namespace gputrain::nn
