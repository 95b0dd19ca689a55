// Every op case: its gradients against finite differences, and the GPU's results against the CPU's.
#include <gtest/gtest.h>

#include <algorithm>

#include "nn/layers/layers.hpp"
#include "nn/layers/table.hpp"
#include "tests/nn/op_harness.hpp"
#include "tests/support/gpu.hpp"

namespace gputrain::nn {
namespace {

using OpTest = testing::TestWithParam<OpCase>;

// Nudges single values. A ReLU or a maximum may switch within the nudge; the two one-sided slopes then
// differ, and that value says nothing. Most values must say something.
void expect_slopes(OpHarness& harness, OpValues& values, std::span<float> nudged,
                   const std::vector<float>& gradient, const std::string& what) {
  const auto objective_at = [&](float& value, float shift) {
    const float original = std::exchange(value, value + shift);
    const double objective = dot(harness.run(values).output, values.doutput);
    value = original;
    return objective;
  };
  const double scale = std::sqrt(dot(gradient, gradient) / static_cast<double>(gradient.size()));
  const int trials = std::min(48, static_cast<int>(nudged.size()));
  constexpr float step = 0x1p-9F;
  int smooth = 0;
  for (int trial = 0; trial < trials; ++trial) {
    const int i = shuffled(trial, static_cast<int>(nudged.size()), RandomKey{5});
    const double centre = objective_at(nudged[i], 0);
    const double rising = (objective_at(nudged[i], step) - centre) / step;
    const double falling = (centre - objective_at(nudged[i], -step)) / step;
    const double tolerance = 5e-3 * (scale + std::abs(gradient[i]));
    if (std::abs(rising - falling) > 2 * tolerance) continue;
    ++smooth;
    EXPECT_NEAR(gradient[i], (rising + falling) / 2, tolerance) << what << "[" << i << "]";
  }
  EXPECT_GT(scale, 0) << what;
  EXPECT_GE(2 * smooth, trials) << what;
}

class CpuOp : public OpTest {};

void expect_right_gradients(const OpCase& op_case) {
  OpHarness harness(op_case, DType::f32, on_cpu());
  OpValues values = harness.sample_values(1);
  const OpResults results = harness.run(values);
  if (op_case.vocabulary == 0) expect_slopes(harness, values, values.input, results.dinput, "input");
  for (const Parameter& parameter : harness.parameters()) {
    if (parameter.is_trainable())
      expect_slopes(harness, values, values.weights[parameter.name], results.gradients.at(parameter.name),
                    parameter.name);
  }
}

TEST_P(CpuOp, GradientsMatchFiniteDifferences) { expect_right_gradients(GetParam()); }

// No built-in op has two outputs that need gradients, so this one stands in: it computes 2x and x squared.
void register_op_with_two_outputs() {
  const auto forward = [](const CustomOp& op, const cpu::Context& ctx) {
    const float* x = ctx.data(op["x"]);
    ctx.fill(op["double"], [=](std::int64_t i) { return 2 * x[i]; });
    ctx.fill(op["square"], [=](std::int64_t i) { return x[i] * x[i]; });
  };
  const auto vjp = [](const CustomOp& op, Backward& backward) {
    backward.emit(CustomOp{.name = "two_outputs_grad",
                           .inputs = {{"x", op["x"]},
                                      {"ddouble", backward.grad(op["double"])},
                                      {"dsquare", backward.grad(op["square"])}},
                           .outputs = {{"dx", backward.new_grad(op["x"])}}});
  };
  const auto grad = [](const CustomOp& op, const cpu::Context& ctx) {
    ctx.fill(op["dx"], [&](std::int64_t i) {
      return 2 * ctx.data(op["ddouble"])[i] + 2 * ctx.data(op["x"])[i] * ctx.data(op["dsquare"])[i];
    });
  };
  register_op("two_outputs", {.cpu = forward, .vjp = vjp});
  register_op("two_outputs_grad", {.cpu = grad});
}

const Registration two_outputs_registration(register_op_with_two_outputs);

TEST(Differentiation, AnOpMayHaveSeveralOutputsOfWhichSomeAreUnused) {
  for (const bool uses_both : {true, false}) {
    const auto forward = [uses_both](Builder& builder, const Value& x) {
      const Value twice{builder.new_tensor(x.tensor.shape)};
      const Value square{builder.new_tensor(x.tensor.shape)};
      builder.emit(CustomOp{.name = "two_outputs",
                            .inputs = {{"x", x.tensor}},
                            .outputs = {{"double", twice.tensor}, {"square", square.tensor}}});
      return uses_both ? add_residual(builder, builder.apply("tanh", activation(ActivationKind::tanh), twice),
                                      square)
                       : square;
    };
    expect_right_gradients({"two_outputs", {3, 2, 2, 5}, {"two_outputs", forward}});
  }
}

void expect_close(const OpResults& actual, const OpResults& expected, const Parameters& parameters,
                  double forward_tolerance, double backward_tolerance) {
  EXPECT_LE(relative_l2(actual.output, expected.output), forward_tolerance) << "output";
  EXPECT_LE(relative_l2(actual.dinput, expected.dinput), backward_tolerance) << "input gradient";
  for (const Parameter& parameter : parameters) {
    EXPECT_LE(relative_l2(actual.gradients.at(parameter.name), expected.gradients.at(parameter.name)),
              backward_tolerance)
        << parameter.name;
  }
}

TEST_P(CpuOp, ThreadsChangeOnlyRounding) {
  OpCase larger = GetParam();
  larger.input.n *= static_cast<int>(std::max<std::int64_t>(1, 300'000 / larger.input.size()));
  OpHarness alone(larger, DType::f32, on_cpu(1));
  const OpValues values = alone.sample_values(1);
  expect_close(OpHarness(larger, DType::f32, on_cpu(3)).run(values), alone.run(values), alone.parameters(),
               1e-5, 1e-4);
}

// The sizes from which tensors are padded: all, only some, and none.
constexpr std::array<std::optional<std::int64_t>, 3> padding_choices{0, 1500, std::nullopt};
constexpr int random_lists = 60;

// A random list may have gradients that are zero but for rounding, such as that of a scale before a norm. Its
// gradients are therefore compared as one vector.
void expect_close_as_a_whole(const OpResults& actual, const OpResults& expected, const Parameters& parameters,
                             double forward_tolerance, double backward_tolerance) {
  const auto all_gradients = [&](const OpResults& results) {
    std::vector<float> all;
    for (const Parameter& parameter : parameters) {
      if (parameter.is_trainable())
        std::ranges::copy(results.gradients.at(parameter.name), std::back_inserter(all));
    }
    return all;
  };
  expect_close(actual, expected, {}, forward_tolerance, backward_tolerance);
  EXPECT_LE(relative_l2(all_gradients(actual), all_gradients(expected)), backward_tolerance);
}

void expect_same_when_prepared(const OpCase& op_case, const BackendFactory& backend,
                               decltype(expect_close)* compare = expect_close) {
  OpHarness plain(op_case, DType::f32, on_cpu());
  const OpValues values = plain.sample_values(1);
  for (const auto& pads_from : padding_choices) {
    SCOPED_TRACE(op_case.name + " padded from " + std::to_string(pads_from.value_or(-1)));
    OpHarness prepared(op_case.prepared(pads_from), DType::f32, backend);
    prepared.run(plain.sample_values(
        2));  // This run leaves other values behind, so that no kernel can count on zeros.
    compare(prepared.run(values), plain.run(values), plain.parameters(), 1e-5, 1e-4);
  }
}

TEST_P(CpuOp, JoiningAndPaddingChangeOnlyRounding) { expect_same_when_prepared(GetParam(), on_cpu()); }

TEST(RandomLists, JoiningAndPaddingChangeOnlyRounding) {
  for (int seed = 0; seed < random_lists; ++seed)
    expect_same_when_prepared(random_case(seed), on_cpu(), expect_close_as_a_whole);
}

// A tuning cache that names one kernel for every problem, and counts how often the tuner had to find another.
struct OneKernel : TuningCache {
  explicit OneKernel(std::string name) : name(std::move(name)) {}
  std::optional<std::string> find(const std::string& /*problem*/) override { return name; }
  void store(const std::string& /*problem*/, const std::string& /*kernel*/) override { ++misses; }

  std::string name;
  int misses = 0;
};

using GpuMergedPixels = NeedsGpu<testing::Test>;

TEST_F(GpuMergedPixels, MatchCpu) {
  for (const char* window : {"kernel: 3, padding: 1", "kernel: [1, 9], padding: [0, 4]",
                             "kernel: [2, 7], padding: [0, 3], stride: [2, 1]"}) {
    for (const char* kernel : {"merged2:0", "merged4:0"}) {
      OneKernel cache(kernel);
      const std::string conv = std::string("conv: {channels: 24, ") + window + "}";
      expect_same_when_prepared(make_case(conv, {3, 5, 12, 16}, conv), on_gpu({.tuning_cache = &cache}));
      EXPECT_EQ(cache.misses, 0) << conv;
    }
  }
}

using GpuFp8 = NeedsGpu<testing::Test>;

// Rounding an operand to e5m2 has a mean error of 5%, and to e4m3 half of that. A wrong scale or layout gives
// far more.
TEST_F(GpuFp8, ProductsAreAsCloseAsTheirTypesAllow) {
  for (const char* layers : {"linear: 48", "rms_norm, mlp: {gated: true, activation: silu, bias: false}",
                             "residual: [layer_norm, mlp]"}) {
    SCOPED_TRACE(layers);
    OpCase op_case = make_case("fp8", {4, 1, 20, 4}, std::string("patches: {size: 1, width: 32}, ") + layers);
    OpHarness cpu(op_case, DType::f32, on_cpu());
    const OpValues values = cpu.sample_values(1);
    op_case.fp8 = true;
    OpHarness gpu(op_case.prepared(std::nullopt), DType::bf16, on_gpu({}));
    gpu.run(cpu.sample_values(2));
    const OpResults results = gpu.run(values);
    const OpResults exact = cpu.run(values);
    expect_close(results, exact, cpu.parameters(), 0.08, 0.15);
    EXPECT_GT(relative_l2(results.output, exact.output), 0.01) << "which is too close for 8 bits";
  }
}

using GpuRandomLists = NeedsGpu<testing::Test>;

TEST_F(GpuRandomLists, FusedMatchesUnfused) {
  for (int seed = 0; seed < random_lists; ++seed)
    expect_same_when_prepared(random_case(seed), on_gpu({.deterministic = true}), expect_close_as_a_whole);
}

INSTANTIATE_TEST_SUITE_P(Table, CpuOp, testing::ValuesIn(op_cases()), testing::PrintToStringParamName());

// These tests use f32. tests/end_to_end/test_precision.py holds the same cases to account in fewer bits.
class GpuOp : public NeedsGpu<OpTest> {
 protected:
  static void expect_like_cpu(const CudaOptions& options, bool training = true) {
    OpHarness cpu(GetParam(), DType::f32, on_cpu(), training);
    const OpValues values = cpu.sample_values(1);
    OpHarness gpu(options.fuse ? GetParam().prepared(std::nullopt) : GetParam(), DType::f32, on_gpu(options),
                  training);
    gpu.run(
        cpu.sample_values(2));  // This run leaves other values behind, so that no kernel can count on zeros.
    expect_close(gpu.run(values), cpu.run(values), cpu.parameters(), 1e-5, 1e-4);
  }
};

TEST_P(GpuOp, FusedMatchesCpu) { expect_like_cpu({}); }
TEST_P(GpuOp, PaddedMatchesCpu) { expect_same_when_prepared(GetParam(), on_gpu({.deterministic = true})); }
TEST_P(GpuOp, UnfusedMatchesCpu) { expect_like_cpu({.deterministic = true, .fuse = false}); }
TEST_P(GpuOp, InferenceMatchesCpu) { expect_like_cpu({.deterministic = true}, false); }

INSTANTIATE_TEST_SUITE_P(Table, GpuOp, testing::ValuesIn(op_cases()), testing::PrintToStringParamName());

}  // namespace
}  // namespace gputrain::nn
