// Cuts the flat parameter buffer into the pieces that are exchanged and updated.
#pragma once

#include <vector>

#include "nn/step/recipe.hpp"

namespace gputrain::nn {

struct Bucket {
  Slice values;    // of the flat buffers
  Slice segments;  // of the segment table

  bool is_last() const { return values.begin == 0; }
};

struct BucketPlan {
  std::vector<Segment> segments;
  std::vector<Bucket> buckets;  // in the order in which the backward pass completes them
};

BucketPlan plan_buckets(const Parameters& parameters, const Recipe& recipe);

}  // namespace gputrain::nn
