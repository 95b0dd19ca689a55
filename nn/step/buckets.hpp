// Divides the flat buffers into buckets, which are exchanged and updated one by one.
#pragma once

#include <optional>
#include <vector>

#include "nn/step/recipe.hpp"

namespace gputrain::nn {

// A range of a flat buffer. Both ends are multiples of parameter_alignment.
struct FlatRange {
  std::int64_t begin = 0, end = 0;

  std::int64_t size() const { return end - begin; }
  // Returns this part of the buffer, which is absent if the buffer is.
  Tensor of(const Tensor& flat) const { return flat ? flat.slice(begin, flat_shape(size())) : Tensor{}; }
};

struct Bucket {
  FlatRange whole;
  FlatRange own;      // What this rank updates. It is the whole unless the optimizer is sharded.
  FlatRange moments;  // Where the moments of `own` lie.
  Slice segments;     // The range of BucketPlan::segments that covers `own`.

  std::optional<int>
      page;  // The index of one of the store's pages, if the bucket is this rank's share of it.

  // The backward pass ends with the first parameters.
  bool is_last() const { return whole.begin == 0; }
};

// The shares of the pages follow the other parameters, in the buffers of the gradients and of the moments.
struct BucketPlan {
  std::vector<Segment> segments;
  // The pages come first. Each sort is in the order in which the backward pass completes them.
  std::vector<Bucket> buckets;
  int shares = 1, own_share = 0;

  // Divides a part of the store's weights wherever the rank that updates them changes. The pieces are stored
  // in `moments`.
  std::vector<Piece> pieces_of(const Tensor& weights, const Tensor& moments) const;
};

// The store's buffers must divide evenly into the recipe's shares.
BucketPlan plan_buckets(const ParameterStore& store, const Recipe& recipe);

}  // namespace gputrain::nn
