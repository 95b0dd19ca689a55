// Sampling, memory planning, fusion and ordering: all that is decided before a kernel runs.
#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "nn/graph/mixing.hpp"
#include "nn/graph/run_if.hpp"
#include "nn/layers/lora.hpp"
#include "nn/models/builtin.hpp"
#include "nn/passes/fuse.hpp"
#include "nn/passes/ordering.hpp"
#include "nn/step/step_graph.hpp"
#include "runtime/config/settings.hpp"

namespace gputrain::nn {
namespace {

TEST(Sampling, AShuffleVisitsEverySampleOnce) {
  for (const int count : {1, 2, 3, 16, 17, 1000, 4097}) {
    std::set<int> visited;
    for (int i = 0; i < count; ++i) visited.insert(shuffled(i, count, RandomKey{7}.at(count)));
    EXPECT_EQ(std::ssize(visited), count);
    EXPECT_EQ(*visited.rbegin(), count - 1);
  }
}

TEST(Sampling, EverySampleIsEquallyLikelyAtEveryPlace) {
  constexpr int count = 10;
  constexpr int epochs = 5000;
  std::array<std::array<int, count>, count> seen{};
  for (int epoch = 0; epoch < epochs; ++epoch) {
    for (int place = 0; place < count; ++place) ++seen[place][shuffled(place, count, RandomKey{1}.at(epoch))];
  }
  constexpr double expected = 1.0 * epochs / count;
  double chi_square = 0;
  for (const auto& at_place : seen) {
    for (const int times : at_place) chi_square += (times - expected) * (times - expected) / expected;
  }
  EXPECT_LT(chi_square, 140);  // This is the 99.9th percentile for a true shuffle.
}

// A Beta(a, a) distribution has the mean 1/2 and the variance 1 / (8a + 4).
TEST(Sampling, MixupDrawsFromABetaDistribution) {
  constexpr int steps = 20'000;
  for (const float alpha : {0.01F, 0.2F, 1.0F, 8.0F}) {
    double sum = 0;
    double squares = 0;
    for (int step = 0; step < steps; ++step) {
      const double offset = draw_mix({.augmentation = {.mixup = alpha}}, step, {}).kept - 0.5;
      sum += offset;
      squares += offset * offset;
    }
    EXPECT_NEAR(sum / steps, 0, 0.01) << alpha;
    EXPECT_NEAR(squares / steps * (8 * alpha + 4), 1, 0.03) << alpha;
  }
}

TEST(Arena, BuffersThatLiveTogetherNeverShareBytes) {
  for (std::uint64_t seed = 0; seed < 50; ++seed) {
    const RandomKey key{seed};
    Graph graph;
    std::vector<Access> steps(40);
    std::vector<std::pair<int, int>> lives;
    for (int i = 0; i < 60; ++i) {
      const Tensor tensor = graph.add(vector_shape(1 + key.at(i).at(0).below(3000)), DType::f32);
      const int first = key.at(i).at(1).below(32);
      lives.emplace_back(first, first + key.at(i).at(2).below(8));
      steps[first].writes.push_back(tensor);
      steps[lives.back().second].reads.push_back(tensor);
    }
    const MemoryLayout arena = plan_arena(graph.buffers, steps);
    EXPECT_LT(arena.bytes, plan_side_by_side(graph.buffers, Lifetime::temporary).bytes / 2);
    for (int a = 0; a < 60; ++a) {
      EXPECT_LE(arena.offsets[a] + graph.buffers[a].bytes, arena.bytes);
      for (int b = 0; b < a; ++b) {
        const bool together = lives[a].first <= lives[b].second && lives[b].first <= lives[a].second;
        const bool apart = arena.offsets[a] + graph.buffers[a].bytes <= arena.offsets[b] ||
                           arena.offsets[b] + graph.buffers[b].bytes <= arena.offsets[a];
        ASSERT_TRUE(apart || !together) << "seed " << seed;
      }
    }
  }
}

Recipe recipe_for(const std::string& model, int passes) {
  const bool takes_tokens = model_table().at(model).classes == 0;
  const std::string data = takes_tokens ? "context: 64" : "shape: [1]";
  Recipe recipe{
      .model = read_settings(Config::parse("data: {format: synthetic, " + data + "}\nmodel: " + model))
                   .model.network,
      .data = takes_tokens ? DataLayout::of_tokens(64, 1000)
                           : DataLayout{{1, 64, 64, 3}, {}, {1, 1, 1, 10}, DType::u8, DType::i32},
      .compute_type = DType::bf16,
      .is_for_gpu = true,
      .batch_size = 16,
      .passes = passes,
      .batch_slice = {0, 8},
      .ranks = {.batches = {8, 8}}};
  if (model == "unet") recipe.data = {{1, 64, 64, 3}, {1, 64, 64, 1}, {1, 64, 64, 10}};
  recipe.data.train_samples = 64;
  return recipe;
}

struct FusedStep {
  explicit FusedStep(const std::string& model, bool fusion = true, int passes = 1)
      : step(build_step_graph(recipe_for(model, passes))),
        ops(fuse(step.graph, {fusion, 132}).programs[step.passes.back()]) {}

  template <class Kind>
  std::ptrdiff_t count() const {
    return std::ranges::count_if(ops, [](const Op& op) { return op.is<Kind>(); });
  }

  StepGraph step;
  Program ops;
};

std::size_t persistent_bytes(const Recipe& recipe) {
  return plan_side_by_side(build_step_graph(recipe).graph.buffers, Lifetime::persistent).bytes;
}

TEST(Parameters, AFrozenWeightHasOneCopyAndIsNeverExchanged) {
  constexpr int width = 4096;
  constexpr double frozen_values = 1.0 * width * width;
  Recipe recipe{.model = sequential({linear(width), relu(), linear(2)}),
                .data = {vector_shape(width), {}, vector_shape(2), DType::u8, DType::i32, 4, 0},
                .batch_size = 4,
                .passes = 2,
                .batch_slice = {0, 2},
                .ranks = {.batches = {2, 2}},
                .frozen = {"0"}};
  EXPECT_NEAR(persistent_bytes(recipe) / frozen_values, 4, 0.05);
  recipe.compute_type = DType::bf16;
  EXPECT_NEAR(persistent_bytes(recipe) / frozen_values, 2, 0.05);
  const StepGraph step = build_step_graph(recipe);
  std::int64_t exchanged = 0;
  for (const Op& op : step.graph.programs[step.passes.back()])
    exchanged += op.is<Exchange>() ? op.get<Exchange>().values.size() : 0;
  EXPECT_NEAR(exchanged, 2 * width, 3 * parameter_alignment);
}

TEST(Fusion, AResNetHasNoReluSumOrPoolOfItsOwn) {
  const FusedStep fused("resnet50");
  EXPECT_EQ(fused.count<Activation>() + fused.count<ActivationGrad>() + fused.count<Add>() +
                fused.count<MaxPool>() + fused.count<MaxPoolGrad>(),
            0);
  EXPECT_EQ(fused.count<ScaleShift>(),
            53 - 1 - 4);  // The stem's batch norm joins its pool, and those of the four shortcuts join a sum.
  const FusedStep plain("resnet50", false);
  EXPECT_EQ(plain.count<Activation>(), 49);
  EXPECT_EQ(plain.count<Unfold>(), 0);
}

TEST(Fusion, ActivationsJoinTheNormOrProductBeforeThem) {
  for (const char* model : {"efficientnet_b0", "convnext_tiny"}) {
    const FusedStep fused(model);
    EXPECT_EQ(fused.count<Activation>() + fused.count<ActivationGrad>(), 0) << model;
    for (const Op& op : fused.ops) {
      const auto* apply = op.get_if<ApplyChain>();
      EXPECT_TRUE(apply == nullptr || apply->chain.head.scale || apply->chain.head.shift) << model;
    }
  }
  EXPECT_EQ(FusedStep("efficientnet_b0").count<AvgPoolGrad>(), 0);
}

TEST(Fusion, ALaterPassAddsToLargeGradientsWithinTheirProducts) {
  const FusedStep fused("llama", true, 2);
  Program ops = fused.ops;
  append(ops, std::ranges::find_if(fused.ops, &Op::is<RunIf>)->get<RunIf>().body);  // A chunk of the head.
  for (const Op& op : ops) {
    const auto* add = op.get_if<Add>();
    EXPECT_TRUE(add == nullptr || add->y.size() <= 4096);
  }
  EXPECT_EQ(std::ranges::count_if(ops, &Op::is<LinearWeightGrad>), 32 * 4 + 1);
}

TEST(Parameters, TheBaseOfAnAdapterIsHeldOnceIn16Bits) {
  const Settings settings = read_settings(
      Config::parse("{model: {name: llama, lora: 16, options: {vocab_size: 128256, intermediate_size: 14336, "
                    "num_key_value_heads: 8}}, data: {format: synthetic, context: 2048}}"));
  Recipe recipe{
      .model = settings.model.network, .data = DataLayout::of_tokens(2048, 128'256), .batch_size = 1};
  recipe.data.train_samples = 1;
  recipe.batch_slice = {0, 1};
  recipe.ranks = {.batches = {1}};
  recipe.compute_type = DType::bf16;
  constexpr double base_values = 8.03e9;
  constexpr double adapter_values = 41.9e6;
  EXPECT_NEAR(persistent_bytes(recipe), 2 * base_values + 18 * adapter_values, 0.5e9);
}

TEST(Fusion, EveryTemporaryIsWrittenBeforeItIsRead) {
  for (const std::string& model : model_table().names()) {
    const FusedStep fused(model);
    std::set<int> written;
    for (const Access& access : accesses_of(fused.ops)) {
      for (const Tensor& read : access.reads)
        ASSERT_TRUE(!read || !fused.step.graph.is_temporary(read) || written.contains(read.buffer)) << model;
      for (const Tensor& write : access.writes) written.insert(write.buffer);
    }
  }
}

TEST(Ordering, OnlyTheUpdateWaitsForAnExchange) {
  for (const int passes : {1, 2}) {
    const FusedStep fused("resnet50", true, passes);
    const std::vector<Access> steps = accesses_of(fused.ops);
    const auto& buffers = fused.step.graph.buffers;
    const auto dependencies =
        find_dependencies(buffers, plan_arena_for_overlap(buffers, fused.ops, steps), fused.ops, steps);
    std::vector<bool> follows_all_reduce;
    std::ptrdiff_t convolutions_after_first = 0;
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const Op& op = fused.ops[i];
      const bool waits =
          std::ranges::any_of(dependencies[i], [&](int earlier) { return follows_all_reduce[earlier]; });
      const bool is_all_reduce = op.is<Exchange>();
      const bool one_has_started = std::ranges::count(follows_all_reduce, true) > 0;
      const bool ends_timing = op.is<TimeExchange>() && op.get<TimeExchange>().ends;
      EXPECT_EQ(waits, is_all_reduce ? one_has_started
                                     : ends_timing || (op.is<BeginUpdate, UpdateStatistics, Update>()))
          << "op " << i;
      convolutions_after_first += one_has_started && op.is<ConvWeightGrad>() ? 1 : 0;
      follows_all_reduce.push_back(waits || is_all_reduce);
    }
    EXPECT_GT(fused.count<Exchange>(), 5);
    EXPECT_EQ(fused.count<TimeExchange>(), 2);
    EXPECT_GE(std::ssize(dependencies.back()), fused.count<Update>() - 1);
    EXPECT_GT(convolutions_after_first, 45);
    std::size_t edges = 0;
    for (const auto& earlier : dependencies) edges += earlier.size();
    EXPECT_LT(edges, 2 * steps.size());  // Dependencies that follow from others are left out.
  }
}

}  // namespace
}  // namespace gputrain::nn
