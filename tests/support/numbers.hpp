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

// Returns the values of all parameters, one after the other.
inline std::vector<float> concatenate(const Parameters& parameters, const ValueSource& source) {
  std::vector<float> all;
  for (const Parameter& parameter : parameters) {
    for_each_block(parameter, source, [&](std::int64_t /*first*/, std::span<const float> values) {
      all.insert(all.end(), values.begin(), values.end());
    });
  }
  return all;
}

// Reverses `concatenate`.
inline ValueSource source_of(const Parameters& parameters, const std::vector<float>& all) {
  auto next = all.begin();
  return HostValues(parameters,
                    [&](const Parameter& /*parameter*/, std::int64_t /*first*/, std::span<float> values) {
                      next = std::ranges::copy_n(next, std::ssize(values), values.begin()).in;
                    });
}

// The values lie in [-1, 1).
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
