// The loops have no early ends, no calls and several running results, so that the compiler vectorises them.
#include "nn/core/logits.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <utility>

// Without FMA, both versions give the same bits.
#if defined(__x86_64__) && !defined(__clang__)
#define GPUTRAIN_ALSO_FOR_AVX2 [[gnu::target_clones("avx2", "default")]]
#else
#define GPUTRAIN_ALSO_FOR_AVX2
#endif

namespace gputrain::nn {
namespace {

// Returns an integer that orders as the value does, with NaN below all others.
std::int32_t rank_of_value(float value) {
  const auto bits = std::bit_cast<std::int32_t>(value);
  const std::int32_t magnitude = bits & 0x7fffffff;
  const std::int32_t sign = bits >> 31;
  const std::int32_t nan = (0x7f800000 - magnitude) >> 31;
  return (((magnitude ^ sign) - sign) & ~nan) | (std::numeric_limits<std::int32_t>::min() & nan);
}

// With x = n ln 2 + r, the result is 2^n exp(r), and Taylor's series for exp(r) is as exact as a float.
[[gnu::always_inline]] inline float exp_below_zero(float x) {
  constexpr float rounder = 0x1.8p23F;  // Adding it leaves a whole number in the last bits.
  constexpr float ln_2_high = 0.693359375F;
  constexpr float ln_2_low = -2.12194440e-4F;
  const float shifted = x * 1.44269504F + rounder;
  const float n = shifted - rounder;
  const float r = x - n * ln_2_high - n * ln_2_low;
  const float tail = 1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720 + r * (1.0F / 5040)));
  const float series = 1 + r * (1 + r * (0.5F + r * (1.0F / 6 + r * tail)));
  const float result = series * std::bit_cast<float>((std::bit_cast<std::uint32_t>(shifted) + 127) << 23);
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(result) & -static_cast<std::uint32_t>(!(x < -87)));
}

}  // namespace

GPUTRAIN_ALSO_FOR_AVX2 bool are_finite(std::span<const float> values) {
  int others = 0;
  for (const float value : values) others |= std::isfinite(value) ? 0 : 1;
  return others == 0;
}

GPUTRAIN_ALSO_FOR_AVX2 int index_of_largest(std::span<const float> values) {
  // The best block is searched again, since a loop that tracks the index is not vectorised.
  constexpr std::size_t block = 256;
  std::size_t best_block = 0;
  std::int32_t best = std::numeric_limits<std::int32_t>::min();
  for (std::size_t first = 0; first < values.size(); first += block) {
    std::int32_t largest = best;
    for (const float value : values.subspan(first, std::min(block, values.size() - first)))
      largest = std::max(largest, rank_of_value(value));
    if (std::exchange(best, largest) != largest) best_block = first;
  }
  while (rank_of_value(values[best_block]) != best) ++best_block;
  return static_cast<int>(best_block);
}

double sum_of_exp(std::span<const float> values, float largest) {
  std::array<float, 512>
      block;  // NOLINT(cppcoreguidelines-pro-type-member-init): clearing it would outlast a short row
  double sum = 0;
  for (std::size_t first = 0; first < values.size(); first += block.size()) {
    const std::size_t count = std::min(block.size(), values.size() - first);
    std::copy_n(&values[first], count, block.begin());
    sum += replace_by_exp(std::span(block).first(count), largest);
  }
  return sum;
}

GPUTRAIN_ALSO_FOR_AVX2 double replace_by_exp(std::span<float> values, float largest, float factor) {
  for (float& value : values) value = exp_below_zero((value - largest) * factor);
  std::array<double, 8> sums{};
  const std::size_t whole = values.size() / sums.size() * sums.size();
  for (std::size_t first = 0; first < whole; first += sums.size()) {
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += values[first + i];
  }
  for (const float value : values.subspan(whole)) sums[0] += value;
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

void replace_by_softmax(std::span<float> values) {
  const double sum = replace_by_exp(values, values[index_of_largest(values)]);
  for (float& value : values) value = static_cast<float>(value / sum);
}

GPUTRAIN_ALSO_FOR_AVX2 void replace_by_sigmoid(std::span<float> values) {
  for (float& value : values) {
    const float small = exp_below_zero(-std::abs(value));
    value = (value < 0 ? small : 1) / (1 + small);
  }
}

}  // namespace gputrain::nn
