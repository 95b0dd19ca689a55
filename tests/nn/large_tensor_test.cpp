// Tensors of more than 2^31 values on the GPU.
#include <gtest/gtest.h>

#include "nn/layers/layers.hpp"
#include "tests/nn/op_harness.hpp"
#include "tests/support/gpu.hpp"

namespace gputrain::nn {
namespace {

constexpr std::int64_t two_to_the_31 = std::int64_t{1} << 31;

class WholeGpuActivations : public NeedsGpu<testing::TestWithParam<OpCase>, 70> {};

// The batch is a small one, repeated until its input has more than 2^31 values. Every copy must get the small
// batch's results. Its size is no power of two, so an index that wraps finds other
// values.
TEST_P(WholeGpuActivations, EveryPartOfALargeBatchMatchesASmallOne) {
  const OpCase& op_case = GetParam();
  OpHarness small(op_case, DType::bf16, on_gpu({.deterministic = true}));
  const OpValues values = small.sample_values(1, true);
  const OpResults expected = small.run(values);

  const auto copies = static_cast<int>(two_to_the_31 / op_case.input.size() + 3);
  OpHarness gpu(op_case, DType::bf16, on_gpu({.deterministic = true}), true, copies);
  const OpResults actual = gpu.run(values);
  for (const int copy : {0, copies / 2, copies - 3, copies - 1}) {
    const OpResults part = gpu.results(copy);
    EXPECT_LE(relative_l2(part.output, expected.output), 1e-2) << "copy " << copy;
    EXPECT_LE(relative_l2(part.dinput, expected.dinput), 1e-2) << "copy " << copy;
  }
  for (const Parameter& parameter : small.parameters()) {
    const std::vector<float>& once = expected.gradients.at(parameter.name);
    const float further_copies = parameter.is_statistic() ? 0 : static_cast<float>(copies - 1);
    EXPECT_LE(relative_l2(actual.gradients.at(parameter.name), plus(once, further_copies, once)), 1e-2)
        << parameter.name;
  }
}

std::vector<OpCase> large_cases() {
  const Shape images{3, 62, 58, 64};
  return {make_case("pointwise", images, "residual: [gelu]"),
          make_case("norm_relu_pool", images, "batch_norm, relu, max_pool: 2"),
          make_case("norm_odd", {3, 61, 59, 37}, "batch_norm, relu"),
          make_case("pools", images, "concat: [max_pool: 2, upsample: 2], avg_pool: 2"),
          make_case("conv", images, "conv: {channels: 64, kernel: 3, padding: 1}, relu"),
          make_case("chain_and_gate", images, "batch_norm, silu, squeeze_excite").prepared(std::nullopt),
          make_case("padded_chain_pool", {3, 61, 59, 37},
                    "conv: {channels: 37, kernel: 3, groups: 37}, tanh, avg_pool: 2")
              .prepared(0),
          make_case("layer_norm", images, "layer_norm"),
          make_case("linear", {301, 1, 1, 1032}, "linear: 1032, relu")};
}

INSTANTIATE_TEST_SUITE_P(Table, WholeGpuActivations, testing::ValuesIn(large_cases()),
                         testing::PrintToStringParamName());

class WholeGpuWeights : public NeedsGpu<testing::Test, 22> {};

// The weights start as zero, so one step of SGD on one sample (x, t) makes them lr * 2 / outputs * t * x^T.
// The rate is chosen so that the output then is t / 2, and the loss a quarter of what it was.
TEST_F(WholeGpuWeights, ALargeWeightIsUsedAndUpdatedUpToItsEnd) {
  constexpr int inputs = 65544;
  constexpr int outputs = 33000;
  static_assert(std::int64_t{inputs} * outputs > two_to_the_31);
  const std::vector<float> x = random_values(inputs, 1);
  const std::vector<float> t = random_values(outputs, 2);
  const double lr = outputs / (4 * dot(x, x));
  const auto identity = [](std::size_t channels) {
    std::vector<float> scales_and_shifts(channels, 1);
    scales_and_shifts.resize(2 * channels);
    return scales_and_shifts;
  };
  const SampleBytes sample{std::as_bytes(std::span(x)).data(), std::as_bytes(std::span(t)).data()};
  Trainer trainer({.model = linear(outputs, false),
                   .data = {vector_shape(inputs), vector_shape(outputs), vector_shape(outputs), DType::f32,
                            DType::f32, 1, 1},
                   .objective = objective_table().at("mse"),
                   .optimizer = {.kind = OptimizerKind::sgd, .lr = lr},
                   .batch_size = 1,
                   .batch_slice = {0, 1},
                   .val_slice = {0, 1}},
                  {sample, sample, identity(inputs), identity(outputs)}, on_gpu({.deterministic = true}));
  trainer.start_step();

  std::vector<float> last_row(inputs);
  trainer.view().weights(trainer.parameters().front(), std::int64_t{inputs} * (outputs - 1), last_row);
  EXPECT_LE(relative_l2(last_row,
                        plus(std::vector<float>(inputs), static_cast<float>(lr * 2 / outputs * t.back()), x)),
            1e-5);
  std::vector<float> output;
  trainer.validate(
      [&](int /*first*/, std::span<const float> values) { output.assign(values.begin(), values.end()); });
  EXPECT_LE(relative_l2(output, plus(t, -0.5F, t)), 1e-4);
}

}  // namespace
}  // namespace gputrain::nn
