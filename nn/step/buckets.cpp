#include "nn/step/buckets.hpp"

#include <algorithm>
#include <map>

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
std::vector<FlatRange> divide(const Parameters& trainable, std::int64_t length, const Recipe& recipe) {
  const BucketSizes sizes = choose_sizes(recipe.ranks, length);
  std::vector<FlatRange> ranges;
  std::int64_t end = length;
  for (auto i = std::ssize(trainable) - 1; i > 0; --i) {
    const std::int64_t unit = std::int64_t{recipe.shares()} * parameter_alignment;
    // A token embedding gets a bucket that holds nothing else, for which overlap.hpp has the reason.
    const bool ends_embedding = i == 1 && recipe.data.has_tokens() && recipe.ranks.count() > 1;
    const std::int64_t begin =
        ends_embedding ? trainable[i].value.offset / unit * unit : round_up(trainable[i].value.offset, unit);
    const std::int64_t wanted =
        std::clamp((end - trainable.front().shape.size()) / 2, sizes.smallest, sizes.largest);
    const bool precedes_a_large_one = trainable[i - 1].shape.size() > wanted;
    if (begin == 0 || end - begin < (ends_embedding ? 1 : precedes_a_large_one ? sizes.smallest : wanted))
      continue;
    ranges.push_back({begin, end});
    end = begin;
  }
  ranges.push_back({0, end});
  return ranges;
}

// Every update rule leaves a parameter's padding at zero, so the segments include it and kernels can use
// whole packs. The parameters lie `shift` values further on in the gradients than in their own buffer.
Slice add_segments(const Parameters& trainable, std::int64_t shift, const FlatRange& range,
                   const Recipe& recipe, std::vector<Segment>& segments) {
  const std::size_t before = segments.size();
  for (const Parameter& parameter : trainable) {
    const std::int64_t start = parameter.value.offset + shift;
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
  return {static_cast<int>(before), static_cast<int>(segments.size())};
}

}  // namespace

std::vector<Piece> BucketPlan::pieces_of(const Tensor& weights, const Tensor& moments) const {
  std::vector<Piece> pieces;
  for (auto bucket = buckets.rbegin(); bucket != buckets.rend(); ++bucket) {
    const std::int64_t begin = std::max(weights.offset, bucket->whole.begin);
    const std::int64_t end = std::min(weights.offset + weights.size(), bucket->whole.end);
    for (Piece piece :
         pieces_of_shares(begin - bucket->whole.begin, end - begin, bucket->moments.of(moments), own_share)) {
      piece.first += begin - weights.offset;
      pieces.push_back(piece);
    }
  }
  return pieces;
}

BucketPlan plan_buckets(const ParameterStore& store, const Recipe& recipe) {
  std::map<int, Parameters> by_buffer;
  for (const Parameter& parameter : store.parameters) {
    if (parameter.is_trainable()) by_buffer[parameter.value.buffer].push_back(parameter);
  }
  BucketPlan plan{.shares = recipe.shares(), .own_share = recipe.ranks.rank % recipe.shares()};
  const std::int64_t length = store.weights.size();
  std::int64_t end = (store.length() - length) / plan.shares;  // Among the shares of all pages.
  for (int page = static_cast<int>(store.pages.size()) - 1; page >= 0; --page) {
    const Tensor& weights = store.pages[page].weights;
    const std::int64_t share = weights.size() / plan.shares;
    const FlatRange own{length + end - share, length + end};
    const FlatRange moments{length / plan.shares + end - share, length / plan.shares + end};
    const Slice segments = add_segments(by_buffer[weights.buffer], own.begin - plan.own_share * share, own,
                                        recipe, plan.segments);
    plan.buckets.push_back({own, own, moments, segments, page});
    end -= share;
  }
  Parameters& unpaged = by_buffer[store.weights.buffer];
  std::ranges::sort(unpaged, {}, [](const Parameter& parameter) { return parameter.value.offset; });
  for (const FlatRange& whole : divide(unpaged, length, recipe)) {
    const std::int64_t share = whole.size() / plan.shares;
    const FlatRange own{whole.begin + plan.own_share * share, whole.begin + (plan.own_share + 1) * share};
    plan.buckets.push_back({whole,
                            own,
                            {whole.begin / plan.shares, whole.end / plan.shares},
                            add_segments(unpaged, 0, own, recipe, plan.segments)});
  }
  return plan;
}

}  // namespace gputrain::nn
