// What lets a step grow: recomputing, buckets and shares, and the order of its collectives.
#include <gmock/gmock.h>

#include <numeric>
#include <set>
#include <utility>

#include "nn/passes/fetch.hpp"
#include "nn/passes/fuse.hpp"
#include "nn/passes/ordering.hpp"
#include "nn/step/memory_estimate.hpp"
#include "nn/step/overlap.hpp"
#include "nn/step/step_graph.hpp"
#include "runtime/config/settings.hpp"
#include "tests/nn/op_harness.hpp"
#include "tests/support/gpu.hpp"
#ifdef GPUTRAIN_HAS_CUDA
#include "nn/cuda/emulated_link.hpp"
#include "nn/step/step_graph.hpp"
#endif

namespace gputrain::nn {
namespace {

Recipe recipe_of_rank(const std::string& model, const std::vector<int>& batches, int rank = 0) {
  const bool takes_tokens =
      model.find("resnet") == std::string::npos && model.find("net_") == std::string::npos;
  const std::string data = takes_tokens ? "context: 64" : "shape: [1]";
  Recipe recipe{
      .model = read_settings(Config::parse("data: {format: synthetic, " + data + "}\nmodel: " + model))
                   .model.network,
      .data = takes_tokens ? DataLayout::of_tokens(64, 4099)
                           : DataLayout{{1, 64, 64, 3}, {}, {1, 1, 1, 10}, DType::u8, DType::i32},
      .compute_type = DType::bf16,
      .is_for_gpu = true,
      .optimizer = {.clip_norm = 1},
      .batch_size = std::accumulate(batches.begin(), batches.end(), 0),
      .batch_slice = {0, batches[rank]},
      .ranks = {rank, batches}};
  recipe.data.train_samples = recipe.batch_size;
  return recipe;
}

Recipe with_every_option(Recipe recipe) {
  recipe.savings.recompute = recipe.savings.shard_optimizer = recipe.ranks.syncs_batch_norm = true;
  recipe.ranks.gradient_type = DType::bf16;
  return recipe;
}

constexpr const char* small_llama =
    "{name: llama, options: {hidden_size: 256, intermediate_size: 704, num_hidden_layers: 8, "
    "num_attention_heads: 4, tie_word_embeddings: true}}";
constexpr const char* small_gpt2 = "{name: gpt2, options: {n_embd: 256, n_head: 4, resid_pdrop: 0.1}}";

void expect_same_when_recomputed(OpCase op_case, DType type, const BackendFactory& backend) {
  SCOPED_TRACE(op_case.name);
  OpHarness plain(op_case, type, backend);
  op_case.recomputes = true;
  OpHarness recomputing(op_case, type, backend);
  const OpValues values = plain.sample_values(1);
  const OpResults expected = plain.run(values);
  recomputing.run(plain.sample_values(2));
  const OpResults actual = recomputing.run(values);
  EXPECT_TRUE(actual.dinput == expected.dinput);
  EXPECT_TRUE(actual.gradients == expected.gradients);
}

OpCase transformers_with_dropout() {
  return make_case("transformers", {2, 1, 24, 4},
                   "patches: {size: 1, width: 32}, repeat: {times: 4, layers: [transformer: {heads: 2, "
                   "rotary: true, gated: true, dropout: 0.2, drop_path: 0.2}]}");
}

TEST(Recomputing, GivesTheSameBits) {
  for (int seed = 0; seed < 60; ++seed) expect_same_when_recomputed(random_case(seed), DType::f32, on_cpu());
  expect_same_when_recomputed(transformers_with_dropout(), DType::f32, on_cpu());
}

using GpuRecomputing = NeedsGpu<testing::Test>;

TEST_F(GpuRecomputing, GivesTheSameBits) {
  const BackendFactory backend = on_gpu({.deterministic = true});
  for (int seed = 0; seed < 12; ++seed)
    expect_same_when_recomputed(random_case(seed).prepared(0), DType::bf16, backend);
  for (const bool fp8 : {false, true}) {
    OpCase op_case = transformers_with_dropout().prepared(0);
    op_case.fp8 = fp8;
    expect_same_when_recomputed(op_case, DType::bf16, backend);
  }
}

// Follows a program through its arena, and returns the first op that reads bytes which another buffer has
// had.
std::string find_stale_read(const Graph& graph, const Program& ops) {
  const MemoryLayout arena = plan_arena_for_overlap(graph.buffers, ops, accesses_of(ops));
  const auto end_of = [&](int buffer) { return arena.offsets[buffer] + graph.buffers[buffer].bytes; };
  std::set<int> intact;
  for (const Op& op : ops) {
    for (const Tensor& written : op.access().writes) {
      if (!written || !graph.buffers[written.buffer].is_in_arena()) continue;
      std::erase_if(intact, [&](int other) {
        return other != written.buffer && arena.offsets[other] < end_of(written.buffer) &&
               arena.offsets[written.buffer] < end_of(other);
      });
    }
    for (const Tensor& read : op.access().reads) {
      if (read && graph.buffers[read.buffer].is_in_arena() && !intact.contains(read.buffer)) return op.name();
    }
    for (const Tensor& written : op.access().writes) {
      if (written && graph.buffers[written.buffer].is_in_arena()) intact.insert(written.buffer);
    }
  }
  return "";
}

TEST(Recomputing, NeverReadsWhatItHasGivenUpAndSavesMostOfTheMemory) {
  for (const char* model : {"resnet50", "efficientnet_b0", small_llama, small_gpt2}) {
    Recipe recipe = recipe_of_rank(model, {256});
    const std::size_t plain = estimate_memory(recipe).activations;
    recipe.savings.recompute = true;
    EXPECT_LT(estimate_memory(recipe).activations, plain * 0.6) << model;

    recipe = with_every_option(recipe_of_rank(model, {8, 8}));
    recipe.passes = 2;
    recipe.fp8 = true;
    Graph graph = build_step_graph(recipe).graph;
    for (const Program& program : fuse(graph, {true, 132}).programs)
      EXPECT_EQ(find_stale_read(graph, recompute(graph, program)), "") << model;
  }
}

TEST(Buckets, TheRanksSharesCoverEveryValueOnce) {
  for (const int count : {2, 3, 7}) {
    std::map<std::int64_t, int> sizes_by_offset;
    Parameters parameters;
    for (int rank = 0; rank < count; ++rank) {
      const StepGraph step =
          build_step_graph(with_every_option(recipe_of_rank(small_gpt2, std::vector(count, 2), rank)));
      EXPECT_EQ(count * step.first_moments.size(), step.store.weights.size());
      for (const Segment& segment : step.bucket_plan.segments)
        sizes_by_offset[segment.offset] += segment.size;
      parameters = step.store.parameters;
    }
    for (const Parameter& parameter : parameters) {
      std::int64_t covered = 0;
      while (covered < parameter.shape.size())
        covered += sizes_by_offset.at(parameter.value.offset + covered);
      EXPECT_EQ(covered, round_up<std::int64_t>(parameter.shape.size(), parameter_alignment))
          << parameter.name;
    }
  }
}

TEST(Buckets, AreLargerOnAFasterLinkAndEndWithASmallOne) {
  Recipe recipe = recipe_of_rank("resnet50", std::vector(8, 2));
  recipe.ranks.gb_per_s = 10;
  const std::vector<Bucket> slow = build_step_graph(recipe).bucket_plan.buckets;
  recipe.ranks.gb_per_s = 300;
  const std::vector<Bucket> fast = build_step_graph(recipe).bucket_plan.buckets;
  EXPECT_GT(slow.size(), 3 * fast.size());
  EXPECT_LT(slow.back().whole.size(), slow.front().whole.end / 50);
  EXPECT_LT(fast.back().whole.size(), fast.front().whole.size() / 2);
}

// NCCL needs one order even for the collectives of different communicators.
using Collectives = std::vector<ExchangeSpec>;

TEST(Collectives, AreTheSameOnRanksWithUnequalShares) {
  std::set<Collectives> distinct;
  for (int rank = 0; rank < 3; ++rank) {
    // Its odd numbers of channels are worth padding only for the larger batches.
    Recipe recipe = recipe_of_rank("resnet18", {64, 9, 2}, rank);
    recipe.model = make_case("", {},
                             "conv: {channels: 5, kernel: 3}, batch_norm, relu, conv: {channels: 7, kernel: "
                             "3, stride: 4}, batch_norm, gelu, flatten, linear: 10")
                       .model;
    Graph graph = build_step_graph(with_every_option(recipe)).graph;
    Collectives collectives;
    for (const Program& program : fuse(graph, {true, 132}).programs) {
      for (const Op& op : recompute(graph, program)) {
        if (const auto* exchange = op.get_if<Exchange>()) collectives.push_back(exchange->spec());
      }
    }
    EXPECT_EQ(std::ranges::count_if(collectives, &ExchangeSpec::is_of_batch_norm), 4);
    distinct.insert(collectives);
  }
  EXPECT_EQ(distinct.size(), 1);
}

// Lets ranks that are built one after the other agree. The numbers are final when each has been built once.
class Agreement : public Collective {
 public:
  explicit Agreement(std::vector<std::vector<int>>& largest) : largest_(largest) {}

  void exchange(const ExchangeSpec& /*spec*/, void* /*values*/, void* /*stream*/) override {}
  void agree_on_largest(std::span<int> numbers) const override {
    if (calls_ == largest_.size()) largest_.emplace_back(numbers.size());
    std::vector<int>& largest = largest_[calls_++];
    ASSERT_EQ(largest.size(), numbers.size());
    std::ranges::transform(largest, numbers, largest.begin(), std::ranges::max);
    std::ranges::copy(largest, numbers.begin());
  }

 private:
  std::vector<std::vector<int>>& largest_;
  mutable std::size_t calls_ = 0;
};

constexpr const char* wide_llama =
    "{name: llama, options: {hidden_size: 512, intermediate_size: 704, num_hidden_layers: 6, "
    "num_attention_heads: 4, tie_word_embeddings: true}}";

// Only rank 0 recomputes, which makes its program differ from the other's more than any batch could.
Recipe sharded_unequally(const char* model, int rank) {
  Recipe recipe = with_every_option(recipe_of_rank(model, {22, 5}, rank));
  recipe.savings = {.recompute = rank == 0, .shard_weights = true};
  recipe.passes = 4;
  return recipe;
}

TEST(Collectives, OfShardedWeightsAreTheSameOnRanksWithOtherPrograms) {
  bool has_needed_agreement = false;
  for (const char* model : {"resnet18", wide_llama}) {
    std::vector<std::vector<int>> largest;
    std::vector<Collectives> of_ranks;
    for (const int rank : {1, 0, 1}) {
      StepGraph step = build_step_graph(sharded_unequally(model, rank));
      const Agreement agreement(largest);
      const auto programs =
          recompute_and_fetch(step.graph, fuse(step.graph, {true, 132}).programs, &agreement);
      Collectives& collectives = of_ranks.emplace_back();
      for (const int pass : step.passes) {
        EXPECT_EQ(find_stale_read(step.graph, programs[pass]), "") << model;
        for (const Op& op : programs[pass]) {
          if (const auto* exchange = op.get_if<Exchange>()) collectives.push_back(exchange->spec());
        }
      }
    }
    has_needed_agreement |= of_ranks[0] != of_ranks[1];
    EXPECT_EQ(of_ranks[2], of_ranks[1]) << model;
  }
  EXPECT_TRUE(has_needed_agreement);
}

TEST(Exchange, OfAnEmbeddingEndsWithItsTokensRowsAlone) {
  for (const bool is_tied : {false, true}) {
    std::string model = small_llama;
    if (!is_tied) model.replace(model.find("true"), 4, "false");
    const StepGraph step = build_step_graph(with_every_option(recipe_of_rank(model, {6, 3})));
    std::vector<std::int64_t> sums;
    Tensor last;
    for (const Op& op : step.graph.programs[step.passes.back()]) {
      const auto* exchange = op.get_if<Exchange>();
      if (exchange != nullptr && exchange->kind == ExchangeKind::reduce_scatter)
        sums.push_back(exchange->values.size());
      if (exchange != nullptr && exchange->is_last) last = exchange->values;
    }
    EXPECT_EQ(last.shape, (Shape{12, 1, 64, 256}));
    EXPECT_EQ(sums.size(), step.bucket_plan.buckets.size() - (is_tied ? 0 : 1));
    EXPECT_TRUE(!is_tied || sums.front() == with_spare_rows(4099) * 256L);
  }
}

TEST(Exchange, InF32IsHiddenOnlyByEnoughWorkOnAFastLink) {
  const auto is_hidden = [](int rows, double gb_per_s) {
    Recipe recipe = recipe_of_rank("gpt2", std::vector(4, rows));
    recipe.ranks.gb_per_s = gb_per_s;
    return hides_exchange(recipe, DType::f32);
  };
  // The exchange takes 26 ms at 20 GB/s, and the backward pass about 11 ms for 256 rows.
  EXPECT_FALSE(is_hidden(256, 20));
  EXPECT_TRUE(is_hidden(256, 300));
  EXPECT_TRUE(is_hidden(2048, 20));
}

#ifdef GPUTRAIN_HAS_CUDA
// Notes the node of each collective, and reads the edges back from the graph that CUDA has captured.
class CapturedCollectives : public Agreement {
 public:
  using Agreement::Agreement;

  void exchange(const ExchangeSpec& spec, void* values, void* stream) override {
    const std::set<cudaGraphNode_t> before = nodes_so_far(stream);
    cuda::launch_emulated_exchange({.ranks = 2}, spec, values, stream);
    for (cudaGraphNode_t node : nodes_so_far(stream)) {
      if (!before.contains(node)) launched_.emplace_back(spec, node);
    }
  }

  void check(cudaGraph_t graph) {
    read_edges(graph);
    std::array<cudaGraphNode_t, 2> previous{};
    std::vector<cudaGraphNode_t> of_gradients;
    for (const auto& [spec, node] : std::exchange(launched_, {})) {
      const int communicator = spec.is_of_batch_norm ? 1 : 0;
      cudaGraphNode_t earlier = std::exchange(previous.at(communicator), node);
      EXPECT_TRUE(earlier == nullptr || ancestors_of(node).contains(earlier));
      collectives.push_back(spec);
      if (spec.type == DType::bf16 && spec.kind != ExchangeKind::all_gather) of_gradients.push_back(node);
    }
    if (of_gradients.empty() || !checks_overlap) return;
    // The last bucket waits for the whole backward pass, none of which may wait for the first bucket.
    const std::set<cudaGraphNode_t> computed = ancestors_of(of_gradients.back());
    const auto waiting = std::ranges::count_if(
        computed, [&](cudaGraphNode_t node) { return ancestors_of(node).contains(of_gradients.front()); });
    EXPECT_EQ(waiting, std::ssize(of_gradients) - 2);
    EXPECT_GT(computed.size(), ancestors_of(of_gradients.front()).size() + 50);
    ++backward_passes;
  }

  Collectives collectives;
  int backward_passes = 0;
  bool checks_overlap = true;

 private:
  static std::set<cudaGraphNode_t> nodes_so_far(void* stream) {
    cudaStreamCaptureStatus status{};
    cudaGraph_t graph = nullptr;
    EXPECT_EQ(cudaStreamGetCaptureInfo(static_cast<cudaStream_t>(stream), &status, nullptr, &graph),
              cudaSuccess);
    std::size_t count = 0;
    cudaGraphGetNodes(graph, nullptr, &count);
    std::vector<cudaGraphNode_t> nodes(count);
    if (count > 0) cudaGraphGetNodes(graph, nodes.data(), &count);
    return {nodes.begin(), nodes.end()};
  }

  void read_edges(cudaGraph_t graph) {
#if CUDART_VERSION >= 13000
    constexpr auto get_edges = cudaGraphGetEdges;
#else
    constexpr auto get_edges = cudaGraphGetEdges_v2;
#endif
    std::size_t count = 0;
    ASSERT_EQ(get_edges(graph, nullptr, nullptr, nullptr, &count), cudaSuccess);
    std::vector<cudaGraphNode_t> from(count);
    std::vector<cudaGraphNode_t> to(count);
    std::vector<cudaGraphEdgeData> kinds(count);
    ASSERT_EQ(get_edges(graph, from.data(), to.data(), kinds.data(), &count), cudaSuccess);
    parents_.clear();
    for (std::size_t i = 0; i < count; ++i) parents_[to[i]].push_back(from[i]);
  }

  std::set<cudaGraphNode_t> ancestors_of(cudaGraphNode_t node) {
    std::set<cudaGraphNode_t> found;
    for (std::vector<cudaGraphNode_t> open = parents_[node]; !open.empty();) {
      cudaGraphNode_t next = open.back();
      open.pop_back();
      if (found.insert(next).second) std::ranges::copy(parents_[next], std::back_inserter(open));
    }
    return found;
  }

  std::vector<std::pair<ExchangeSpec, cudaGraphNode_t>> launched_;
  std::map<cudaGraphNode_t, std::vector<cudaGraphNode_t>> parents_;
};

using GpuCollectives = NeedsGpu<testing::Test>;

TEST_F(GpuCollectives, HoldUpNoBackwardKernelAndHaveOneOrder) {
  for (const char* model : {"resnet18", small_llama}) {
    for (const bool uses_every_option : {false, true}) {
      std::set<Collectives> distinct;
      for (const int rank : {0, 1}) {
        Recipe recipe = recipe_of_rank(model, {6, 3}, rank);
        recipe.ranks.gradient_type = DType::bf16;
        std::vector<std::vector<int>> largest;
        CapturedCollectives captured(largest);
        CudaOptions options{.deterministic = true, .collective = &captured};
        options.on_capture = [&](void* graph) { captured.check(static_cast<cudaGraph_t>(graph)); };
        make_cuda_backend(build_step_graph(uses_every_option ? with_every_option(recipe) : recipe).graph,
                          options);
        EXPECT_EQ(captured.backward_passes, 1);
        distinct.insert(captured.collectives);
      }
      EXPECT_EQ(distinct.size(), 1) << model;
    }
  }
}

TEST_F(GpuCollectives, OfShardedWeightsHaveOneOrder) {
  std::vector<std::vector<int>> largest;
  std::vector<Collectives> of_ranks;
  for (const int rank : {1, 0, 1}) {
    Recipe recipe = sharded_unequally(wide_llama, rank);
    recipe.passes = 2;
    CapturedCollectives captured(largest);
    captured.checks_overlap = false;
    CudaOptions options{.deterministic = true, .collective = &captured};
    options.on_capture = [&](void* graph) { captured.check(static_cast<cudaGraph_t>(graph)); };
    make_cuda_backend(build_step_graph(recipe).graph, options);
    of_ranks.push_back(captured.collectives);
  }
  EXPECT_GT(of_ranks[1].size(), 100);
  EXPECT_EQ(of_ranks[2], of_ranks[1]);
}
#endif

// This is what the test above reads back on a GPU, as far as the plan shows it.
TEST(Collectives, OfGradientsHoldUpNoOpOfTheBackwardPass) {
  for (const char* model : {"resnet18", small_llama}) {
    for (const int passes : {1, 2}) {
      Recipe recipe = with_every_option(recipe_of_rank(model, {6, 4}));
      recipe.passes = passes;
      StepGraph step = build_step_graph(recipe);
      const Program ops = recompute(step.graph, fuse(step.graph, {true, 132}).programs[step.passes.back()]);
      const std::vector<Access> accesses = accesses_of(ops);
      const auto dependencies = find_dependencies(
          step.graph.buffers, plan_arena_for_overlap(step.graph.buffers, ops, accesses), ops, accesses);
      std::set<int> buckets;
      for (int i = 0; !ops[i].is<TimeExchange>(); ++i) {
        const auto* exchange = ops[i].get_if<Exchange>();
        if (exchange != nullptr && exchange->kind == ExchangeKind::reduce_scatter)
          buckets.insert(i);
        else
          EXPECT_TRUE(std::ranges::none_of(dependencies[i], [&](int earlier) {
            return buckets.contains(earlier);
          })) << ops[i].name();
      }
      EXPECT_GT(buckets.size(), 2);
    }
  }
}

}  // namespace
}  // namespace gputrain::nn
