#include "nn/step/buckets.hpp"

#include <algorithm>
#include <optional>
#include <utility>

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
  std::optional<Bucket> open;
  const auto extend_to = [&](std::int64_t begin, std::int64_t end, int first_segment) {
    if (!open) open = {{0, static_cast<int>(end)}, {first_segment}};
    open->values.begin = static_cast<int>(begin);
    open->segments.end = static_cast<int>(plan.segments.size());
  };
  for (auto parameter = parameters.tensors.rbegin(); parameter != parameters.tensors.rend(); ++parameter) {
    const bool is_first_tensor = parameter + 1 == parameters.tensors.rend();
    if (!parameter->is_frozen) {
      const auto first_segment = static_cast<int>(plan.segments.size());
      append_segments(plan.segments, *parameter, recipe.rates(*parameter));
      extend_to(is_first_tensor ? 0 : parameter->offset,
                parameter->offset + round_up(parameter->shape.size(), Parameters::alignment), first_segment);
    }
    // A long frozen stretch is left out, and a short one is cheaper to take along.
    if (open && (is_first_tensor || open->values.end - parameter->offset >= min_bucket_values))
      plan.buckets.push_back(*std::exchange(open, {}));
  }
  if (plan.buckets.empty() || !plan.buckets.back().is_last()) {
    // The loss totals travel alone, with a segment that changes nothing.
    plan.segments.push_back({0, Parameters::alignment, 0, 0, true});
    extend_to(0, Parameters::alignment, static_cast<int>(plan.segments.size()) - 1);
    plan.buckets.push_back(*open);
  }
  return plan;
}

}  // namespace gputrain::nn
