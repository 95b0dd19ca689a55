#include "nn/passes/join_pointwise.hpp"

#include <optional>
#include <span>

namespace gputrain::nn {
namespace {

std::optional<Pointwise> as_pointwise(const Op& op) {
  if (!pointwise_table().contains(op.name())) return std::nullopt;
  return pointwise_table().at(op.name())(op);
}

bool try_to_extend(Pointwise& joined, const std::optional<Pointwise>& next) {
  PointwiseRun& run = joined.run;
  if (!next || next->x != joined.y || run.count + next->run.count > PointwiseRun::max_steps) return false;
  for (const PointwiseStep& step : std::span(next->run.steps, next->run.count)) run.steps[run.count++] = step;
  joined.y = next->y;
  if (next->keys) joined.keys = next->keys;
  return true;
}

// A ReLU alone stays as it is. It has faster kernels, which store one bit for each value.
bool can_join(const Op& before, const Pointwise& op) {
  if (before.is<ScaleChannels>()) return true;
  return before.is<BatchNorm, AddBias, Linear>() && op.run.steps[0].kind != PointwiseStep::relu;
}

}  // namespace

void join_pointwise(Forward& forward) {
  std::map<int, int> readers{{forward.output.buffer, 1}};
  for (const Op& op : forward.ops) {
    for (const Tensor& read : op.access().reads) ++readers[read.buffer];
  }
  Program result;
  for (auto op = forward.ops.begin(); op != forward.ops.end(); ++op) {
    std::optional<Pointwise> joined = as_pointwise(*op);
    while (joined && op + 1 != forward.ops.end() && readers[joined->y.buffer] == 1 &&
           try_to_extend(*joined, as_pointwise(op[1])))
      ++op;
    const bool is_replaced =
        joined && (joined->run.count > 1 || (!result.empty() && can_join(result.back(), *joined)));
    result.push_back(is_replaced ? Op(*joined) : *op);
  }
  forward.ops = std::move(result);
}

}  // namespace gputrain::nn
