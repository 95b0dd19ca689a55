#include "nn/step/buckets.hpp"

#include <algorithm>

namespace gputrain::nn {
namespace {

// In values.
struct BucketSizes {
  std::int64_t smallest, largest;
};

// Every collective has a latency, which a large bucket makes up for. But a bucket cannot start until all of
// it is computed, and nothing hides the last one. The smallest bucket takes as long to send as the latency.
BucketSizes choose_sizes(const Ranks& ranks, std::int64_t length) {
  // One rank has buckets only so that updates can fill gaps in the backward pass.
  if (ranks.count() == 1) return {2 << 20, 2 << 20};
  const Link link{ranks.count(), ranks.gb_per_s};
  const double bytes = link.latency() / link.seconds_per_byte(ExchangeKind::all_reduce);
  const auto smallest = static_cast<std::int64_t>(
      std::clamp(bytes / static_cast<double>(size_of(ranks.gradient_type)), 0x1p18, 0x1p26));
  return {smallest, std::max(8 * smallest, length / 32)};
}

// Towards the end of the backward pass, each bucket takes half of what is left. The first parameter is left
// out of that count, since it is often a token embedding that is larger than many blocks.
std::vector<FlatRange> divide(const Parameters& trainable, std::int64_t length, const Ranks& ranks) {
  const BucketSizes sizes = choose_sizes(ranks, length);
  std::vector<FlatRange> ranges;
  std::int64_t end = length;
  for (std::size_t i = trainable.size() - 1; i > 0; --i) {
    const auto begin =
        round_up<std::int64_t>(trainable[i].value.offset, std::int64_t{ranks.shares()} * parameter_alignment);
    const std::int64_t wanted =
        std::clamp((end - trainable.front().shape.size()) / 2, sizes.smallest, sizes.largest);
    const bool precedes_a_large_one = trainable[i - 1].shape.size() > wanted;
    if (end - begin < (precedes_a_large_one ? sizes.smallest : wanted)) continue;
    ranges.push_back({begin, end});
    end = begin;
  }
  ranges.push_back({0, end});
  return ranges;
}

// Every update rule leaves a parameter's padding at zero, so the segments include it and kernels can use
// whole packs.
void add_segments(const Parameters& trainable, const FlatRange& range, const Recipe& recipe,
                  std::vector<Segment>& segments) {
  const std::size_t before = segments.size();
  for (const Parameter& parameter : trainable) {
    const std::int64_t start = parameter.value.offset;
    const std::int64_t begin = std::max(start, range.begin);
    const std::int64_t end =
        std::min(start + round_up<std::int64_t>(parameter.shape.size(), parameter_alignment), range.end);
    if (begin >= end) continue;
    const ParameterRates rates = recipe.rates(parameter);
    for (std::int64_t offset = begin; offset < end; offset += Segment::max_size) {
      const auto size = static_cast<int>(std::min<std::int64_t>(Segment::max_size, end - offset));
      segments.push_back({offset, size, rates.lr_scale, rates.weight_decay});
    }
  }
  // A share may hold nothing but padding, and a kernel cannot be launched on nothing.
  if (segments.size() == before) segments.push_back({range.begin});
}

}  // namespace

std::vector<Piece> BucketPlan::pieces_of(std::int64_t first, std::int64_t count) const {
  std::vector<Piece> pieces;
  for (const std::int64_t end = first + count; first < end; first += pieces.back().size) {
    const FlatRange& whole = std::ranges::find_if(buckets, [&](const Bucket& bucket) {
                               return bucket.whole.begin <= first;
                             })->whole;
    const std::int64_t share = whole.size() / shares;
    const std::int64_t in_share = (first - whole.begin) % share;
    const auto owner = static_cast<int>((first - whole.begin) / share);
    pieces.push_back({first, std::min(share - in_share, end - first), whole.begin / shares + in_share, owner,
                      owner == own_share});
  }
  return pieces;
}

BucketPlan plan_buckets(const Parameters& parameters, std::int64_t length, const Recipe& recipe) {
  Parameters trainable;
  std::ranges::copy_if(parameters, std::back_inserter(trainable), &Parameter::is_trainable);
  std::ranges::sort(trainable, {}, [](const Parameter& parameter) { return parameter.value.offset; });
  BucketPlan plan{.shares = recipe.ranks.shares(), .own_share = recipe.ranks.rank % recipe.ranks.shares()};
  for (const FlatRange& whole : divide(trainable, length, recipe.ranks)) {
    const std::int64_t share = whole.size() / plan.shares;
    const FlatRange own{whole.begin + plan.own_share * share, whole.begin + (plan.own_share + 1) * share};
    const auto first_segment = static_cast<int>(plan.segments.size());
    add_segments(trainable, own, recipe, plan.segments);
    plan.buckets.push_back({whole,
                            own,
                            {whole.begin / plan.shares, whole.end / plan.shares},
                            {first_segment, static_cast<int>(plan.segments.size())}});
  }
  return plan;
}

}  // namespace gputrain::nn
