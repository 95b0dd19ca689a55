#include "nn/step/buckets.hpp"

#include <algorithm>

namespace gputrain::nn {
namespace {

// 8 MiB are enough for NCCL to near its bandwidth, and few enough to start early in the backward pass.
constexpr int min_bucket_values = 2 << 20;

}  // namespace

BucketPlan plan_buckets(const Parameters& parameters, const Recipe& recipe) {
  BucketPlan plan;
  for (auto parameter = parameters.rbegin(); parameter != parameters.rend(); ++parameter) {
    if (!parameter->is_trainable()) continue;
    // Every update rule leaves the padding at zero, so the segments include it and kernels can use whole
    // packs.
    const std::int64_t begin = parameter->value.offset;
    const std::int64_t end = begin + round_up<std::int64_t>(parameter->shape.size(), parameter_alignment);
    if (plan.buckets.empty() || plan.buckets.back().end - end >= min_bucket_values)
      plan.buckets.push_back({.end = end, .segments = {static_cast<int>(plan.segments.size())}});

    const ParameterRates rates = recipe.rates(*parameter);
    for (std::int64_t offset = begin; offset < end; offset += Segment::max_size) {
      const auto size = static_cast<int>(std::min<std::int64_t>(Segment::max_size, end - offset));
      plan.segments.push_back({offset, size, rates.lr_scale, rates.weight_decay});
    }
    plan.buckets.back().begin = begin;
    plan.buckets.back().segments.end = static_cast<int>(plan.segments.size());
  }
  return plan;
}

}  // namespace gputrain::nn
