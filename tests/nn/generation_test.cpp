// Generating a token at a time: its kernels, what fusion leaves of a layer, and the drawing of tokens.
#include <gmock/gmock.h>

#include <numeric>
#include <set>

#include "nn/core/logits.hpp"
#include "nn/cpu/cpu_backend.hpp"
#include "nn/layers/lora.hpp"
#include "nn/passes/fuse.hpp"
#include "nn/step/generator.hpp"
#include "tests/nn/op_cases.hpp"
#include "tests/support/gpu.hpp"
#include "tests/support/numbers.hpp"

namespace gputrain::nn {
namespace {

constexpr int generated_vocabulary = 11, room_for_tokens = 1600;

OpCase generating_case(const std::string& family, const std::string& options, int rank = 0) {
  OpCase op_case = family_case(family + ": " + options, family, {}, -1, options);
  if (rank > 0) op_case.model = with_lora(op_case.model, {rank, 2.0F * static_cast<float>(rank)});
  return op_case;
}

OpCase generating_decoder(const std::string& family, const std::string& options, int rank = 0) {
  return generating_case(
      family, "num_hidden_layers: 2, num_attention_heads: 4, max_position_embeddings: 2000, " + options,
      rank);
}

Recipe generating_recipe(const OpCase& op_case, DType type, bool is_for_gpu) {
  return {.model = op_case.model,
          .data = DataLayout::of_tokens(room_for_tokens, generated_vocabulary),
          .compute_type = type,
          .is_for_gpu = is_for_gpu};
}

ValueSource gentle_weights(std::uint64_t seed) {
  return [seed](const Parameter& parameter, std::int64_t first, std::span<float> values) {
    const RandomKey key = RandomKey{seed}.at(std::hash<std::string>()(parameter.name));
    const float bound = parameter.role == Role::weight
                            ? std::sqrt(3.0F / static_cast<float>(parameter.torch_shape.back()))
                            : 0.3F;
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = (parameter.role == Role::norm_weight ? parameter.initializer.value : 0) +
                  bound * (2 * key.at(first + i).uniform() - 1);
  };
}

// Returns the logits after the first tokens of a text, and after some far into it.
std::vector<float> generated_logits(const Recipe& recipe, const BackendFactory& make_backend) {
  std::vector<int> text(room_for_tokens);
  for (std::size_t i = 0; i < text.size(); ++i) text[i] = RandomKey{1}.at(i).below(generated_vocabulary);
  Generator generator(recipe, room_for_tokens, make_backend);
  // What was derived from earlier weights must not last.
  generator.set_weights(gentle_weights(2), 1);
  generator.logits_after(std::span(text).first(1), 0);
  generator.set_weights(gentle_weights(1), 2);
  std::vector<float> all;
  int first = 0;
  for (const int count : {1, 1, 1, 5, 1, 130, 1, 1, room_for_tokens - 143, 1, 1}) {
    const std::span<float> logits = generator.logits_after(std::span(text).subspan(first, count), first);
    all.insert(all.end(), logits.begin(), logits.end());
    first += count;
  }
  return all;
}

using GpuGeneration = NeedsGpu<testing::TestWithParam<OpCase>>;
TEST_P(GpuGeneration, MatchesCpu) {
  const std::vector<float> exact =
      generated_logits(generating_recipe(GetParam(), DType::f32, false),
                       [](const Graph& graph) { return make_cpu_backend(graph, {.threads = 2}); });
  const auto error_in = [&](DType type, bool fuses) {
    return relative_l2(
        generated_logits(generating_recipe(GetParam(), type, true), on_gpu({.tunes = false, .fuse = fuses})),
        exact);
  };
  EXPECT_LE(error_in(DType::f32, true), 1e-4);
  for (const DType type : {DType::bf16, DType::f16})
    EXPECT_LE(error_in(type, true), std::min(2 * error_in(type, false), 0.1));
}
INSTANTIATE_TEST_SUITE_P(
    Table, GpuGeneration,
    testing::Values(
        generating_decoder("qwen2", "hidden_size: 512, intermediate_size: 2200, num_key_value_heads: 2", 16),
        generating_decoder("qwen3",
                           "hidden_size: 64, intermediate_size: 48, head_dim: 264, num_key_value_heads: 1",
                           3),
        generating_decoder(
            "mistral", "hidden_size: 96, intermediate_size: 30, num_key_value_heads: 4, sliding_window: 700"),
        generating_decoder("gemma3",
                           "hidden_size: 32, intermediate_size: 64, head_dim: 256, num_key_value_heads: 2, "
                           "sliding_window: 40, sliding_window_pattern: 2",
                           40),
        generating_decoder("llama", "hidden_size: 40, intermediate_size: 64, num_key_value_heads: 2"),
        generating_case("gpt2", "n_embd: 64, n_layer: 2, n_head: 2, n_positions: 2000", 8)));

TEST(Generation, AFusedLayerWithAdaptersHasTwelveOps) {
  GenerationGraph built(
      generating_recipe(
          generating_decoder("qwen2", "hidden_size: 64, intermediate_size: 96, num_key_value_heads: 2", 8),
          DType::bf16, true),
      100);
  const FusedPrograms fused = fuse(built.graph, {.multiprocessors = 132});
  std::map<std::string, int> counts;
  for (const Op& op : fused.programs.at(built.decode.program)) ++counts[op.name()];
  EXPECT_EQ(counts, (std::map<std::string, int>{{"copy", 3},
                                                {"glu", 2},
                                                {"embedding", 1},
                                                {"vector_product", 2 * 8 + 1},
                                                {"rotate", 2},
                                                {"store_in_cache", 2},
                                                {"cached_attention", 2},
                                                {"convert", 1}}));
  EXPECT_EQ(fused.programs.at(built.prefill.program).back().name(), "store_in_cache");
}

TEST(Logits, AgreeWithTheStandardLibraryInDouble) {
  for (const int count : {1, 3, 8, 255, 257, 513, 5000}) {
    for (const float spread : {1.0F, 20.0F, 200.0F}) {
      std::vector<float> logits = random_values(count, count);
      for (float& logit : logits) logit = std::round(64 * logit) / 64 * spread - spread / 2;
      const auto largest = std::ranges::max_element(logits);
      EXPECT_EQ(index_of_largest(logits), largest - logits.begin());
      double sum = 0;
      for (const float logit : logits) sum += std::exp(double{logit} - *largest);
      EXPECT_NEAR(sum_of_exp(logits, *largest), sum, 2e-7 * sum);
      std::vector<float> softmax = logits;
      std::vector<float> sigmoid = logits;
      replace_by_softmax(softmax);
      replace_by_sigmoid(sigmoid);
      for (int i = 0; i < count; ++i) {
        for (const auto& [actual, exact] :
             {std::pair(softmax[i], std::exp(double{logits[i]} - *largest) / sum),
              {sigmoid[i], 1 / (1 + std::exp(-double{logits[i]}))}})
          ASSERT_NEAR(actual, exact, 4e-7 * exact + 2e-38) << logits[i];
      }
    }
  }
  EXPECT_EQ(index_of_largest(std::vector{NAN, -INFINITY, -NAN}), 1);
  EXPECT_EQ(index_of_largest(std::vector{NAN, NAN}), 0);
  EXPECT_EQ(index_of_largest(std::vector{-1.0F, -0.0F, 0.0F}), 1);
  EXPECT_EQ(sum_of_exp(std::vector{-INFINITY, 2.0F}, 2), 1);
  EXPECT_TRUE(std::isnan(sum_of_exp(std::vector{NAN, 2.0F}, 2)));
}

TEST(TokenSampling, DrawsExactlyTheTokensThatTopKAndTopPLeave) {
  const std::vector<float> probabilities{0.004F, 0.3F, 0.006F, 0.04F, 0.4F, 0.15F, 0.1F};
  const auto drawn_by = [&](const TokenSampler& sampler) {
    std::set<int> drawn;
    for (int i = 0; i < 4000; ++i) {
      std::vector<float> logits = probabilities;
      for (float& logit : logits) logit = std::log(logit) + 20;
      drawn.insert(sampler.draw(logits, RandomKey{5}.at(i)).value_or(-1));
    }
    return drawn;
  };
  EXPECT_EQ(drawn_by({0}), (std::set{4}));
  EXPECT_EQ(drawn_by({1e-300}), (std::set{4}));
  EXPECT_EQ(drawn_by({1}), (std::set{0, 1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(drawn_by({1, 3}), (std::set{1, 4, 5}));
  EXPECT_EQ(drawn_by({1e9, 3}), (std::set{1, 4, 5}));
  EXPECT_EQ(drawn_by({1, 0, 0.9}), (std::set{1, 4, 5, 6}));
  EXPECT_EQ(drawn_by({1, 0, 0.993}), (std::set{1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(drawn_by({1, 0, 1e-9}), (std::set{4}));
  // top_p counts within the three tokens, whose probabilities add up to 0.85.
  EXPECT_EQ(drawn_by({1, 3, 0.8}), (std::set{1, 4}));
  for (const float bad : {NAN, INFINITY, -INFINITY}) {
    std::vector<float> logits{1, bad, 2};
    EXPECT_FALSE(TokenSampler{}.draw(logits, {}));
  }
}

}  // namespace
}  // namespace gputrain::nn
