// Seeded test values, and how far two lists of them differ.
#pragma once

#include <cmath>
#include <span>
#include <vector>

#include "nn/core/random.hpp"
#include "nn/cpu/cpu_backend.hpp"
#include "nn/step/trainer.hpp"

namespace gputrain::nn {

inline BackendFactory on_cpu(int threads = 1) {
  return [threads](const Graph& graph) { return make_cpu_backend(graph, {threads}); };
}

// In [-1, 1).
inline std::vector<float> random_values(std::int64_t count, std::uint64_t seed) {
  std::vector<float> values(count);
  for (std::int64_t i = 0; i < count; ++i) values[i] = 2 * RandomKey{seed}.at(i).uniform() - 1;
  return values;
}

inline double dot(std::span<const float> a, std::span<const float> b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += double{a[i]} * b[i];
  return sum;
}

inline std::vector<float> plus(std::vector<float> a, float factor, std::span<const float> b) {
  for (std::size_t i = 0; i < a.size(); ++i) a[i] += factor * b[i];
  return a;
}

inline double relative_l2(const std::vector<float>& actual, const std::vector<float>& expected) {
  const std::vector<float> error = plus(actual, -1, expected);
  return std::sqrt(dot(error, error) / (dot(expected, expected) + 1e-30));
}

}  // namespace gputrain::nn
