// Random numbers as pure functions of a key, so that no generator state exists to save or to share.
#pragma once

#include <cstdint>

#include "nn/core/portable.hpp"

namespace gputrain::nn {

// Changing any formula here changes every user's experiment, so tests/end_to_end/oracle.py pins them.
struct RandomKey {
  std::uint64_t bits = 0;

  // Derives an independent key for each index, with SplitMix64's output function.
  GPUTRAIN_PORTABLE RandomKey at(std::uint64_t index) const {
    std::uint64_t z = bits + (index + 1) * 0x9e3779b97f4a7c15ULL;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ULL;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebULL;
    return {z ^ (z >> 31)};
  }

  // Returns a number in [0, 1).
  GPUTRAIN_PORTABLE float uniform() const { return static_cast<float>(bits >> 40) * 0x1p-24F; }

  // Returns a whole number in [0, bound).
  GPUTRAIN_PORTABLE int below(int bound) const {
    return static_cast<int>(((bits >> 32) * static_cast<std::uint64_t>(bound)) >> 32);
  }
};

// Each use gets a stream of its own from the seed. The enumerators' numbers are part of the formula.
enum class RandomUse : std::uint8_t { weights, order, sample, synthetic_data, split, mix, generation };

GPUTRAIN_PORTABLE RandomKey random_key(std::uint64_t seed, RandomUse use) {
  return RandomKey{seed}.at(static_cast<std::uint64_t>(use));
}

// Returns where `index` lands in a shuffle of [0, count). The shuffle is a Feistel network, applied again
// until the result is in range.
GPUTRAIN_PORTABLE int shuffled(int index, int count, RandomKey key) {
  constexpr int rounds = 6;
  int half = 2;  // Bits in each half of the value.
  while ((std::int64_t{1} << (2 * half)) < count) ++half;
  const std::uint32_t mask = (1U << half) - 1;
  auto value = static_cast<std::uint32_t>(index);
  do {
    std::uint32_t left = value >> half;
    std::uint32_t right = value & mask;
    for (int round = 0; round < rounds; ++round) {
      const auto mixed = static_cast<std::uint32_t>(key.at(right * rounds + round).bits);
      const std::uint32_t next = left ^ (mixed & mask);
      left = right;
      right = next;
    }
    value = left << half | right;
  } while (value >= static_cast<std::uint32_t>(count));
  return static_cast<int>(value);
}

}  // namespace gputrain::nn
