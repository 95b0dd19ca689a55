// Divides the flat buffers into buckets, which are exchanged and updated one by one.
#pragma once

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

  // The backward pass ends with the first parameters.
  bool is_last() const { return whole.begin == 0; }
};

// Values of a flat buffer that one rank updates.
struct Piece {
  std::int64_t offset = 0, size = 0;
  std::int64_t moments_offset = 0;  // In its owner's buffers.
  int owner = 0;
  bool is_own = true;
};

struct BucketPlan {
  std::vector<Segment> segments;
  std::vector<Bucket> buckets;  // In the order in which the backward pass completes them.
  int shares = 1, own_share = 0;

  // Divides `count` values of a flat buffer, from `first` on, wherever the rank that updates them changes.
  std::vector<Piece> pieces_of(std::int64_t first, std::int64_t count) const;
};

// `length` is that of the flat buffers, which must divide evenly into the recipe's shares.
BucketPlan plan_buckets(const Parameters& parameters, std::int64_t length, const Recipe& recipe);

}  // namespace gputrain::nn
