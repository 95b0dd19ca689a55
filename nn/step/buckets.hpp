// Divides the flat buffers into buckets, which are all-reduced and updated one by one.
#pragma once

#include <vector>

#include "nn/step/recipe.hpp"

namespace gputrain::nn {

struct Bucket {
  std::int64_t begin = 0, end = 0;  // Its range of the flat buffers.
  Slice segments;                   // Its range of BucketPlan::segments.

  // The backward pass ends with the first parameters.
  bool is_last() const { return begin == 0; }
  // Returns the bucket's part of a flat buffer, which is absent if the buffer is.
  Tensor of(const Tensor& flat) const { return flat ? flat.slice(begin, flat_shape(end - begin)) : Tensor{}; }
};

struct BucketPlan {
  std::vector<Segment> segments;
  std::vector<Bucket> buckets;  // In the order in which the backward pass completes them.
};

BucketPlan plan_buckets(const Parameters& parameters, const Recipe& recipe);

}  // namespace gputrain::nn
