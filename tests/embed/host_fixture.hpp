// What the tests of the public library share. Like any host, they see only its headers.
#pragma once

#include <gputrain/gputrain.hpp>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <random>

#include "runtime/base/temporary_files.hpp"
#include "tests/support/errors.hpp"

namespace gputrain {

using testing::HasSubstr;

inline std::string contents_of(const fs::path& file) {
  std::ifstream input(file, std::ios::binary);
  return {std::istreambuf_iterator<char>(input), {}};
}

inline double distance(std::span<const float> actual, std::span<const float> expected) {
  double errors = 0;
  double squares = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    errors += std::pow(actual[i] - expected[i], 2);
    squares += std::pow(expected[i], 2);
  }
  return std::sqrt(errors / squares);
}

// Pictures of 3x4x5 in, and of 2x4x5 out, so that every axis has its own length.
class HostTest : public testing::Test {
 protected:
  static constexpr std::int64_t samples = 48, rows = 8, inputs_each = 60, outputs_each = 40;

  HostTest() {
    std::mt19937 random(1);
    for (auto* values : {&x, &y})
      std::ranges::generate(*values, [&] { return std::normal_distribution<float>()(random); });
    config.set_text("output.dir", path("run"));
  }

  fs::path path(const std::string& name) const { return fs::path(folder.path()) / name; }
  Tensor inputs(std::int64_t step) const {
    return {&x[step * rows % samples * inputs_each], {rows, 3, 4, 5}};
  }
  Tensor targets(std::int64_t step) const {
    return {&y[step * rows % samples * outputs_each], {rows, 2, 4, 5}};
  }
  HostData arrays() const { return {{{x.data(), {samples, 3, 4, 5}}, {y.data(), {samples, 2, 4, 5}}}}; }

  void step(Rank& rank, int count) const {
    for (int i = 0; i < count; ++i) rank.step(inputs(rank.steps()), targets(rank.steps()));
  }

  void step_with_own_squared_error(Rank& rank, int count) const {
    for (int i = 0; i < count; ++i) {
      const Tensor output = rank.forward(inputs(rank.steps()));
      std::vector<float> gradient(output.size());
      std::ranges::transform(
          output.floats(), targets(rank.steps()).floats(), gradient.begin(),
          [](float got, float wanted) { return 2 * (got - wanted) / (rows * outputs_each); });
      rank.backward({gradient.data(), output.shape});
      rank.update();
    }
  }

  std::vector<float> outputs_of(Rank& rank) const {
    std::vector<float> outputs(y.size());
    rank.evaluate(arrays().train.inputs, {outputs.data(), {samples, 2, 4, 5}});
    return outputs;
  }

  std::vector<float> outputs_of(Predictor predictor) const {
    std::vector<float> outputs(y.size());
    predictor.run(arrays().train.inputs, {outputs.data(), {samples, 2, 4, 5}});
    return outputs;
  }

  ScratchFolder folder;
  std::vector<float> x = std::vector<float>(samples * inputs_each),
                     y = std::vector<float>(samples * outputs_each);
  Config config = Config::parse(R"(
devices: {cpu: 1}
model:
  layers:
    - conv: {channels: 8, kernel: 3, padding: 1, bias: false}
    - batch_norm
    - relu
    - dropout: 0.1
    - conv: {channels: auto, kernel: 1}
data: {format: host, shape: [3, 4, 5], target_shape: [2, 4, 5], samples: 48, val_fraction: 0, normalize: {mean: [0.1, 0.2, 0.3], std: [1, 2, 3]}, normalize_targets: none}
train: {epochs: 2, batch_size: 8, loss: mse, shuffle: false, deterministic: true}
optimizer: {name: sgd, lr: 0.1, momentum: 0.9}
schedule: cosine
)");
};

}  // namespace gputrain
