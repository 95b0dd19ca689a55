// The ops around the model, through whole steps: loading, every loss, the update and validation.
#include <gtest/gtest.h>

#include "nn/layers/layers.hpp"
#include "nn/step/step_graph.hpp"
#include "tests/support/gpu.hpp"
#include "tests/support/numbers.hpp"

namespace gputrain::nn {
namespace {

struct StepCase {
  std::string name;
  std::string loss;
  Shape output;
  DType target_type = DType::f32;
  DType input_type = DType::f32;
  Shape input{1, 5, 4, 3};

  friend std::ostream& operator<<(std::ostream& out, const StepCase& step_case) {
    return out << step_case.name;
  }
};

const std::vector<StepCase> step_cases{
    {"labels", "cross_entropy", {1, 1, 1, 5}, DType::i32, DType::u8},
    {"many_labels", "cross_entropy", {1, 1, 1, 71}, DType::i32, DType::u8, {1, 37, 41, 1}},
    {"pixel_labels", "cross_entropy", {1, 5, 4, 3}, DType::i32},
    {"probabilities", "cross_entropy", {1, 1, 1, 4}},
    {"bce", "bce", {1, 1, 1, 3}},
    {"mse_of_images", "mse", {1, 5, 4, 2}},
    {"mse_of_many_channels", "mse", {1, 1, 1, 9}, DType::f32, DType::f32, {1, 3, 3, 7}},
    {"l1", "l1", {1, 1, 1, 1}},
};

// One small problem, with everything that a step can do switched on.
class Problem {
 public:
  explicit Problem(const StepCase& step_case) {
    constexpr int samples = 23;
    const bool has_labels = step_case.target_type == DType::i32;
    const bool has_classes = step_case.loss == "cross_entropy";
    const Shape target = has_labels ? step_case.output.with_channels(1) : step_case.output;
    recipe = {.model = sequential({flatten(), dropout(0.2F), linear(std::nullopt)}),
              .data = {step_case.input, target, step_case.output, step_case.input_type, step_case.target_type,
                       samples, samples},
              .objective = objective_table().at(step_case.loss),
              .label_smoothing = has_classes ? 0.1F : 0,
              .weighted_classes = has_classes,
              .optimizer = {.kind = OptimizerKind::sgd, .lr = 1},
              .schedule = {.total_steps = 8},
              .augmentation = {true, 1, 2},
              .batch_size = 7,
              .passes = 2,
              .batch_slice = {0, 7},
              .val_slice = {0, samples}};
    inputs_ = random_values(samples * step_case.input.size(),
                            1);  // A case with byte inputs reads the bytes of these floats.
    targets_ = random_values(samples * target.size(), 2);
    for (float& value : targets_) value = std::abs(value);
    for (const float value : targets_)
      labels_.push_back(static_cast<int>(value * static_cast<float>(step_case.output.c)));
    const SampleBytes bytes{
        std::as_bytes(std::span(inputs_)).data(),
        has_labels ? std::as_bytes(std::span(labels_)).data() : std::as_bytes(std::span(targets_)).data()};
    data_ = {bytes, bytes, std::vector(step_case.input.c, step_case.input_type == DType::u8 ? 0.002F : 0.5F),
             std::vector(target.c, 1.0F), random_values(step_case.output.c, 3)};
    data_.input_normalization.resize(2UL * step_case.input.c, -0.2F);
    data_.target_normalization.resize(2UL * target.c, 0);
    for (float& weight : data_.class_weights) weight += 1.5F;
  }

  std::vector<float> start() const {
    const Parameters parameters = build_step_graph(recipe).store.parameters;
    return concatenate(parameters, initial_values(parameters, 0));
  }

  Trainer train(const BackendFactory& backend, const std::vector<float>& weights, int steps) const {
    Trainer trainer(recipe, data_, backend);
    trainer.set_weights(source_of(trainer.parameters(), weights));
    for (int step = 0; step < steps; ++step) trainer.start_step();
    trainer.finish();
    return trainer;
  }

  Recipe recipe;

 private:
  std::vector<float> inputs_, targets_;
  std::vector<int> labels_;
  TrainingData data_;
};

std::vector<float> weights_of(Trainer& trainer) {
  return concatenate(trainer.parameters(), trainer.view().weights);
}

struct Validated {
  double loss;
  std::vector<float> outputs;
};

Validated validate(Trainer& trainer) {
  std::vector<float> all;
  const LossSum sum = trainer.validate([&](int /*first*/, std::span<const float> outputs) {
    all.insert(all.end(), outputs.begin(), outputs.end());
  });
  return {sum.mean(), all};
}

using StepTest = testing::TestWithParam<StepCase>;
class CpuStep : public StepTest {};

// Plain SGD at a rate of 1 moves the weights by exactly the gradient.
TEST_P(CpuStep, LossGradientMatchesFiniteDifferences) {
  const Problem problem(GetParam());
  const std::vector<float> start = problem.start();
  Trainer stepped = problem.train(on_cpu(), start, 1);
  const std::vector<float> gradient = plus(start, -1, weights_of(stepped));
  const double length = std::sqrt(dot(gradient, gradient));
  const std::vector<float> direction =
      plus(random_values(std::ssize(start), 7), static_cast<float>(10 / length), gradient);
  constexpr float step = 2e-4F;
  const auto loss_at = [&](float shift) {
    return problem.train(on_cpu(), plus(start, shift, direction), 1).record(0).loss;
  };
  ASSERT_GT(length, 0.01);
  EXPECT_NEAR((loss_at(step) - loss_at(-step)) / (2 * step) / dot(gradient, direction), 1, 2e-3);
}

TEST_P(CpuStep, ValidationSeesEachSampleOnceWhateverTheBatch) {
  Problem problem(GetParam());
  const std::vector<float> start = problem.start();
  Trainer padded = problem.train(on_cpu(), start, 0);
  padded.validate();
  const Validated again = validate(padded);
  problem.recipe.passes = 7;
  Trainer unpadded = problem.train(on_cpu(), start, 0);
  const Validated one_by_one = validate(unpadded);
  ASSERT_EQ(again.outputs.size(), 23 * GetParam().output.size());
  EXPECT_NEAR(again.loss, one_by_one.loss, 1e-5);
  EXPECT_LE(relative_l2(again.outputs, one_by_one.outputs), 1e-5);
}

INSTANTIATE_TEST_SUITE_P(Table, CpuStep, testing::ValuesIn(step_cases), testing::PrintToStringParamName());

class GpuStep : public NeedsGpu<StepTest> {
 protected:
  static void expect_like_cpu(const Optimizer& optimizer, DType type, double tolerance) {
    constexpr int steps = 8;
    Problem problem(GetParam());
    problem.recipe.optimizer = optimizer;
    problem.recipe.schedule = {ScheduleKind::cosine, 2, steps};
    problem.recipe.rates = [](const Parameter& parameter) {
      return parameter.role == Role::bias ? ParameterRates{2, 0} : ParameterRates{1, 0.1F};
    };
    const std::vector<float> start = problem.start();
    Trainer cpu = problem.train(on_cpu(), start, steps);
    problem.recipe.compute_type = type;
    Trainer gpu = problem.train(on_gpu(), start, steps);
    EXPECT_LE(relative_l2(plus(weights_of(gpu), -1, start), plus(weights_of(cpu), -1, start)), tolerance);
    for (int step = 0; step < steps; ++step) {
      EXPECT_NEAR(gpu.record(step).loss / cpu.record(step).loss, 1, tolerance);
      EXPECT_FLOAT_EQ(gpu.record(step).lr, cpu.record(step).lr);
    }
    const Validated ours = validate(gpu);
    const Validated expected = validate(cpu);
    EXPECT_NEAR(ours.loss / expected.loss, 1, tolerance);
    if (type != DType::f32) return;
    EXPECT_LE(relative_l2(ours.outputs, expected.outputs), tolerance);
  }
};

TEST_P(GpuStep, SgdMatchesCpu) {
  expect_like_cpu({.kind = OptimizerKind::sgd, .lr = 0.05}, DType::f32, 1e-4);
}
TEST_P(GpuStep, ClippedNesterovMatchesCpu) {
  expect_like_cpu(
      {.kind = OptimizerKind::sgd, .lr = 0.05, .momentum = 0.9, .nesterov = true, .clip_norm = 0.1},
      DType::f32, 1e-4);
}
TEST_P(GpuStep, AdamwMatchesCpu) { expect_like_cpu({.lr = 0.002}, DType::f32, 1e-3); }
TEST_P(GpuStep, Bf16MatchesCpu) {
  expect_like_cpu({.kind = OptimizerKind::sgd, .lr = 0.02, .momentum = 0.5}, DType::bf16, 0.03);
}
TEST_P(GpuStep, Fp16MatchesCpu) {
  expect_like_cpu({.kind = OptimizerKind::sgd, .lr = 0.02, .clip_norm = 0.2}, DType::f16, 0.01);
}

INSTANTIATE_TEST_SUITE_P(Table, GpuStep, testing::ValuesIn(step_cases), testing::PrintToStringParamName());

TEST(LossScaling, AnOverflowSkipsTheStepAndHalvesTheScale) {
  const UpdateRule rule{.scale_loss = true};
  OptimizerState state{.loss_scale = 1024};
  Cursor cursor;
  std::vector<StepRecord> ring(StepRecord::ring_size);
  for (const double squares : {double{INFINITY}, double{NAN}})
    EXPECT_TRUE(rule.begin({1, 1}, squares, state, cursor, ring.data()).skip);
  EXPECT_EQ(state.loss_scale, 256);
  EXPECT_EQ(state.updates, 0);
  EXPECT_EQ(cursor.step, 2);

  EXPECT_EQ(rule.begin({1, 0.5F}, 9, state, cursor, ring.data()).gradient_scale, 2.0F / 256);
  for (int step = 1; step < OptimizerState::steps_between_growth; ++step)
    rule.begin({1, 1}, 9, state, cursor, ring.data());
  EXPECT_EQ(state.loss_scale, 512);
}

}  // namespace
}  // namespace gputrain::nn
