#include "nn/step/buckets.hpp"

#include <algorithm>

namespace gputrain::nn {
namespace {

// 8 MiB: large enough for NCCL to near its bandwidth, small enough to start early in the backward pass.
constexpr int min_bucket_values = 2 << 20;

void append_segments(std::vector<Segment>& segments, const Parameter& parameter,
                     const ParameterRates& rates) {
  // The padding stays zero under every rule, so kernels may work in whole vectors.
  const std::int64_t size = round_up(parameter.shape.size(), Parameters::alignment);
  for (std::int64_t done = 0; done < size; done += Segment::max_size) {
    segments.push_back({static_cast<int>(parameter.offset + done),
                        static_cast<int>(std::min<std::int64_t>(Segment::max_size, size - done)),
                        parameter.is_statistic() ? parameter.momentum : rates.lr_scale, rates.weight_decay,
                        parameter.is_statistic()});
  }
}

}  // namespace

BucketPlan plan_buckets(const Parameters& parameters, const Recipe& recipe) {
  BucketPlan plan;
  Bucket open{{0, static_cast<int>(parameters.size)}, {0, 0}};
  for (auto parameter = parameters.tensors.rbegin(); parameter != parameters.tensors.rend(); ++parameter) {
    append_segments(plan.segments, *parameter, recipe.rates(*parameter));
    const bool is_last = parameter + 1 == parameters.tensors.rend();
    open.values.begin = is_last ? 0 : static_cast<int>(parameter->offset);
    open.segments.end = static_cast<int>(plan.segments.size());
    if (is_last || open.values.size() >= min_bucket_values) {
      plan.buckets.push_back(open);
      open = {{0, open.values.begin}, {open.segments.end, open.segments.end}};
    }
  }
  return plan;
}

}  // namespace gputrain::nn
