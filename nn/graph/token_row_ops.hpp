// The ops with which an adapter's own rows stand in for some tokens' rows of a frozen embedding or head.
#pragma once

#include <algorithm>

#include "nn/core/portable.hpp"
#include "nn/graph/op.hpp"

namespace gputrain::nn {

// It has a fixed size, so that a kernel can take it as an argument.
struct TokenList {
  static constexpr int capacity = 512;

  explicit TokenList(const std::vector<int>& tokens) : size(static_cast<int>(tokens.size())) {
    std::ranges::copy(tokens, &ids[0]);
  }

  // Returns -1 for a token that is not listed.
  GPUTRAIN_PORTABLE int index_of(int token) const {
    int index = size - 1;
    while (index >= 0 && ids[index] != token) --index;
    return index;
  }

  // Takes an index into a tensor that has a channel for each listed token.
  GPUTRAIN_PORTABLE std::int64_t place_in_logits(std::int64_t index, int vocabulary) const {
    return index / size * vocabulary + ids[index % size];
  }

  int size;
  int ids[capacity] = {};  // NOLINT(modernize-avoid-c-arrays): device code cannot index a std::array
};

// `listed` gets each token's index in the list, and `others` each token that is not in it. The rest of both
// is -1.
struct SplitTokens {
  static constexpr auto name = "split_tokens";
  Tensor tokens, listed, others;
  TokenList list;
  Access access() const { return {{tokens}, {listed, others}}; }
};

// Overwrites the listed tokens' logits with `listed`, which has a channel for each of them.
struct SetLogits {
  static constexpr auto name = "set_logits";
  Tensor listed, logits;
  TokenList list;
  Access access() const { return {{listed, logits}, {logits}}; }
};
// Moves those channels of `dlogits` to `dlisted`, and leaves zeros in their place.
struct SetLogitsGrad {
  static constexpr auto name = "set_logits_grad";
  Tensor dlisted, dlogits;
  TokenList list;
  Access access() const { return {{dlogits}, {dlisted, dlogits}}; }
};

}  // namespace gputrain::nn
