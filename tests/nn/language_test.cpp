// The kernels and passes that make language models fast: packed attention, head norms, fused adapters and the
// chunked head.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <numeric>

#include "nn/graph/adapted_glu_ops.hpp"
#include "nn/graph/attention_ops.hpp"
#include "nn/graph/learned_ops.hpp"
#include "nn/layers/lora.hpp"
#include "nn/passes/fuse.hpp"
#include "nn/step/step_graph.hpp"
#include "tests/nn/op_harness.hpp"
#include "tests/support/gpu.hpp"

namespace gputrain::nn {
namespace {

constexpr int separator = -2;

// Each row has documents of these lengths, the last token of each being the separator, and then padding.
std::vector<float> packed_rows(const std::vector<std::vector<int>>& rows, int context) {
  std::vector<float> tokens;
  for (const std::vector<int>& lengths : rows) {
    const std::size_t end = tokens.size() + context;
    for (const int length : lengths) {
      for (int i = 1; i < length; ++i)
        tokens.push_back(static_cast<float>(RandomKey{3}.at(tokens.size()).below(11)));
      tokens.push_back(separator);
    }
    tokens.resize(end, separator);
  }
  return tokens;
}

const std::vector<std::vector<int>> document_lengths{
    {2, 2, 130, 3, 64, 129}, {400}, {}, {65, 2, 200, 5, 5, 5, 70}};
constexpr Shape packed_shape{4, 1, 360, 1};

// Weights of the usual size keep attention from being so sharp that rounding decides it.
OpValues gentle_values(const OpHarness& harness, const OpCase& op_case, std::uint64_t seed) {
  OpValues values = harness.sample_values(seed);
  for (const Parameter& parameter : harness.parameters()) {
    if (parameter.role != Role::weight) continue;
    for (float& weight : values.weights[parameter.name])
      weight *= std::sqrt(3.0F / static_cast<float>(parameter.shape.sample_size()));
  }
  if (op_case.end_token != separator || seed != 1) return values;
  values.input = packed_rows(document_lengths, packed_shape.w);
  // A separator has no label, and the gradient of its norms would overflow in fp16.
  const std::size_t width = values.doutput.size() / values.input.size();
  for (std::size_t i = 0; i < values.doutput.size(); ++i) {
    if (values.input[i / width] == separator) values.doutput[i] = 0;
  }
  return values;
}

// Returns the errors of the output and of each gradient, against the CPU's results.
std::map<std::string, double> errors_of(const OpCase& op_case, DType type, const CudaOptions& options) {
  OpHarness cpu(op_case, DType::f32, on_cpu());
  OpHarness gpu(op_case.prepared(std::nullopt), type, on_gpu(options));
  gpu.run(gentle_values(cpu, op_case, 2));  // It leaves other values behind, and other documents.
  const OpResults results = gpu.run(gentle_values(cpu, op_case, 1));
  const OpResults exact = cpu.run(gentle_values(cpu, op_case, 1));
  std::map<std::string, double> errors{{"output", relative_l2(results.output, exact.output)}};
  for (const Parameter& parameter : cpu.parameters()) {
    if (parameter.is_trainable())
      errors[parameter.name] =
          relative_l2(results.gradients.at(parameter.name), exact.gradients.at(parameter.name));
  }
  return errors;
}

// Without fusion, attention runs in the kernels that the op cases check in f32, and adapters in cuBLAS.
void expect_as_close_as_unfused(const OpCase& op_case, DType type = DType::bf16,
                                bool is_deterministic = false) {
  SCOPED_TRACE(op_case.name);
  const auto plain = errors_of(op_case, type, {.deterministic = true, .fuse = false});
  const auto on_note = [](const std::string& note) { ADD_FAILURE() << note; };
  for (const auto& [name, error] :
       errors_of(op_case, type, {.deterministic = is_deterministic, .on_note = on_note}))
    EXPECT_LE(error, std::min(2 * plain.at(name), 0.1)) << name;
}

OpCase decoder_case(const std::string& family, const std::string& options, int end_token = separator) {
  return family_case(family + ": " + options, family, packed_shape, end_token,
                     "hidden_size: 32, num_hidden_layers: 2, num_attention_heads: 4, " + options);
}

OpCase attention_case(const std::string& options, int end_token = separator) {
  return decoder_case("mistral", "intermediate_size: 16, " + options, end_token);
}

TEST(Documents, PaddingIsOneDocument) {
  const std::vector<int> tokens{5, separator, 6, 7, separator, separator, separator, separator};
  std::vector<int> starts;
  for (int i = 0; i < std::ssize(tokens); ++i) {
    if (starts_document(tokens.data(), i, separator)) starts.push_back(i);
  }
  EXPECT_EQ(starts, (std::vector{0, 2, 5}));
}

// Stored adapters depend on this order, which is not that of the memory.
TEST(HeadNorms, ParametersAreListedLayerByLayer) {
  OpCase op_case = decoder_case("qwen3", "intermediate_size: 16, head_dim: 32, attention_bias: true");
  op_case.model = with_lora(op_case.model, {4, 4, 0, {"q_proj", "v_proj"}});
  const OpGraph built(op_case, DType::f32);
  const std::string prefix = "model.layers.1.self_attn.";
  std::string names;
  for (const Parameter& parameter : built.store.parameters)
    names += parameter.name.starts_with(prefix) ? parameter.name.substr(prefix.size()) + " " : "";
  EXPECT_EQ(names,
            "q_proj.weight q_proj.bias q_proj.lora_A.weight q_proj.lora_B.weight q_norm.weight k_proj.weight "
            "k_proj.bias k_norm.weight v_proj.weight v_proj.bias v_proj.lora_A.weight v_proj.lora_B.weight "
            "o_proj.weight o_proj.bias ");
}

using GpuPackedAttention = NeedsGpu<testing::TestWithParam<OpCase>>;
TEST_P(GpuPackedAttention, MatchesCpu) { expect_as_close_as_unfused(GetParam()); }
TEST_P(GpuPackedAttention, MatchesCpuWhenItRepeats) {
  expect_as_close_as_unfused(GetParam(), DType::f16, true);
}
TEST_P(GpuPackedAttention, PlainKernelsMatchCpu) {
  for (const auto& [name, error] : errors_of(GetParam(), DType::f32, {.deterministic = true}))
    EXPECT_LE(error, 1e-4) << name;
}

std::vector<OpCase> attention_cases() {
  std::vector<OpCase> cases{
      attention_case("head_dim: 64, num_key_value_heads: 4, sliding_window: null"),
      attention_case("head_dim: 128, num_key_value_heads: 1, sliding_window: 70"),
      attention_case("head_dim: 24, num_key_value_heads: 2, sliding_window: 33"),
      attention_case("head_dim: 32, num_key_value_heads: 2, sliding_window: 100", -1),
      decoder_case("qwen3", "intermediate_size: 16, head_dim: 128, num_key_value_heads: 2"),
      decoder_case("gemma3",
                   "intermediate_size: 16, head_dim: 256, num_key_value_heads: 2, sliding_window: 40, "
                   "sliding_window_pattern: 2"),
      attention_case("head_dim: 128, num_key_value_heads: 2, sliding_window: null", -1)};
  // With nine heads in a group, a block of the kernels for Hopper takes three.
  for (const auto& [layers, end_token] :
       {std::pair("embedding: 32, attention: {heads: 2, causal: false}", separator),
        {"embedding: 32, attention: {heads: 2, causal: false}", -1},
        {"embedding: 144, attention: {heads: 18, kv_heads: 2}", separator},
        {"embedding: 648, attention: {heads: 9, kv_heads: 1}", separator}}) {
    cases.push_back(make_case(layers, packed_shape, layers));
    cases.back().vocabulary = 11;
    cases.back().end_token = end_token;
  }
  // The rows have 7, 1, 1 and 8 documents, so these leave all, the last two, the last and none to our
  // kernels. On Hopper, only large heads and long documents have cuDNN's backward pass.
  for (const auto& [documents, size] :
       {std::pair(1, 64), {3, 16}, {8, 16}, {16, 16}, {17, 16}, {8, 256}, {16, 256}}) {
    cases.push_back(
        attention_case(fmt::format("head_dim: {}, num_key_value_heads: 2, sliding_window: null", size)));
    cases.back().documents = documents;
  }
  return cases;
}
INSTANTIATE_TEST_SUITE_P(Table, GpuPackedAttention, testing::ValuesIn(attention_cases()));

// cuDNN draws other masks than the CPU, so this is for our own kernels.
using GpuAttentionDropout = NeedsGpu<testing::Test>;
TEST_F(GpuAttentionDropout, MatchesCpu) {
  for (const char* heads : {"head_dim: 32, sliding_window: 90", "head_dim: 128, sliding_window: null"})
    expect_as_close_as_unfused(
        attention_case(fmt::format("{}, num_key_value_heads: 2, attention_dropout: 0.3", heads)), DType::bf16,
        true);
}

// Llama has an adapter each for the gate and the value, and Phi-3 one for both.
std::vector<OpCase> adapter_cases() {
  std::vector<OpCase> cases;
  for (const auto& [family, rank, options] :
       {std::tuple("llama", 16, "intermediate_size: 528"),
        {"llama", 8, "intermediate_size: 48"},
        {"llama", 32, "intermediate_size: 272, hidden_act: gelu_pytorch_tanh"},
        {"phi3", 24, "intermediate_size: 304, pad_token_id: 0"},
        {"phi3", 16, "intermediate_size: 64, pad_token_id: 0"}}) {
    OpCase& op_case = cases.emplace_back(decoder_case(family, options, -1));
    op_case.model = with_lora(op_case.model, {rank, 0.5F * static_cast<float>(rank)});
    op_case.input = {3, 1, 121, 1};
  }
  return cases;
}

TEST(AdaptedGlu, LeavesOnlyTheFrozenProductsOnWideTensors) {
  for (const OpCase& op_case : adapter_cases()) {
    OpGraph built(op_case.prepared(std::nullopt), DType::bf16);
    const Program ops = fuse(built.graph, {true, 132}).programs.front();
    EXPECT_EQ(std::ranges::count_if(ops, &Op::is<AdaptedGlu, AdaptedGluGrad>), 4) << op_case.name;
    EXPECT_EQ(std::ranges::count_if(ops, &Op::is<Glu, GluGrad>), 0) << op_case.name;
  }
}

// Here the layer after the unit has no adapter, and its own weight has the shape that one could have.
TEST(AdaptedGlu, TakesNoLayerForAnAdapter) {
  OpCase op_case = decoder_case("llama", "intermediate_size: 48", -1);
  op_case.model = with_lora(op_case.model, {64, 1, 0, {"gate_proj"}});
  OpGraph built(op_case.prepared(std::nullopt), DType::bf16, false);
  const Program ops = fuse(built.graph, {true, 132}).programs.front();
  EXPECT_EQ(std::ranges::count_if(ops, &Op::is<Glu>), 2);
}

using GpuAdaptedGlu = NeedsGpu<testing::TestWithParam<OpCase>>;
TEST_P(GpuAdaptedGlu, MatchesCpu) { expect_as_close_as_unfused(GetParam()); }

// Recomputing rounds the frozen weights in each pass, and otherwise they are rounded once after each write.
TEST_P(GpuAdaptedGlu, WeightsKeptInFp8GiveTheSameBits) {
  OpCase op_case = GetParam().prepared(std::nullopt);
  op_case.fp8 = true;
  const auto kept = errors_of(op_case, DType::bf16, {.deterministic = true});
  op_case.recomputes = true;
  EXPECT_EQ(kept, errors_of(op_case, DType::bf16, {.deterministic = true}));
  const auto plain = errors_of(op_case, DType::bf16, {.deterministic = true, .fuse = false});
  for (const auto& [name, error] : kept) EXPECT_LE(error, 2 * plain.at(name)) << name;
}
INSTANTIATE_TEST_SUITE_P(Table, GpuAdaptedGlu, testing::ValuesIn(adapter_cases()));

TEST(ChunkedHead, EveryTokenGetsARowAndFewRowsStayEmpty) {
  const ChunkSizes sizes{64, 3, 3};
  std::vector<ChunkSpan> spans(sizes.count());
  for (int tokens = 0; tokens <= 3 * 64; ++tokens) {
    sizes.divide(tokens, spans.data());
    int next = 0;
    int rows = 0;
    for (int chunk = 0; chunk < sizes.count(); ++chunk) {
      ASSERT_EQ(spans[chunk].first, next);
      ASSERT_LE(spans[chunk].count, sizes.size_of(chunk));
      next += spans[chunk].count;
      rows += spans[chunk].count > 0 ? sizes.size_of(chunk) : 0;
    }
    EXPECT_EQ(next, tokens);
    EXPECT_EQ(rows, round_up(tokens, 8));
  }
}

enum class Head : std::uint8_t { tied, untied, alone_trains };

// Trains with plain SGD on batches whose learned parts range from nothing to everything. Returns how the
// weights moved, then each step's loss, and then the validation's.
std::vector<std::vector<float>> train_on_answers(const BackendFactory& backend, bool chunks, Head head) {
  constexpr int context = 256;
  constexpr int batch = 18;
  constexpr int vocabulary = 4099;
  const std::vector<double> learned{1, 0.03, 0.6, 0.95, 0.4};
  const int samples = batch * static_cast<int>(learned.size());
  Recipe recipe{.model = make_case("", {},
                                   fmt::format("embedding: 8, tanh, linear: {{features: auto, tied: {}}}",
                                               head == Head::tied))
                             .model,
                .data = DataLayout::of_tokens(context, vocabulary),
                .is_for_gpu = true,
                .label_smoothing = 0.1F,
                .optimizer = {.kind = OptimizerKind::sgd, .lr = 1},
                .shuffle = false,
                .batch_size = batch,
                .passes = 2,
                .batch_slice = {0, batch},
                .val_slice = {0, 11}};
  recipe.schedule.total_steps = std::ssize(learned);
  recipe.chunks_head = chunks;
  if (head == Head::alone_trains) recipe.frozen = {"0"};
  recipe.data.train_samples = recipe.data.val_samples = samples;
  std::vector<int> inputs;
  std::vector<int> labels;
  for (int i = 0; i < samples * context; ++i) {
    const RandomKey key = RandomKey{1}.at(i);
    const bool is_learned = key.uniform() < learned[i / context / batch] && i / context / (batch / 2) != 3;
    inputs.push_back(key.at(0).below(50));
    labels.push_back(is_learned ? inputs.back() * 83 : ignored_label);
  }
  const SampleBytes bytes{std::as_bytes(std::span(inputs)).data(), std::as_bytes(std::span(labels)).data()};
  Trainer trainer(recipe, {bytes, bytes, {1, 0}}, backend);
  const std::vector<float> start = concatenate(trainer.parameters(), initial_values(trainer.parameters(), 0));
  trainer.set_weights(source_of(trainer.parameters(), start));
  std::vector<float> losses;
  for (int step = 0; step < std::ssize(learned); ++step) {
    trainer.start_step();
    trainer.finish();
    losses.push_back(trainer.record(step).loss);
  }
  losses.push_back(static_cast<float>(trainer.validate().mean()));
  return {plus(concatenate(trainer.parameters(), trainer.view().weights), -1, start), losses};
}

void expect_chunks_change_only_rounding(const BackendFactory& backend) {
  for (const Head head : {Head::tied, Head::untied, Head::alone_trains}) {
    const auto whole = train_on_answers(backend, false, head);
    const auto chunked = train_on_answers(backend, true, head);
    EXPECT_LE(relative_l2(chunked[0], whole[0]), 1e-4);
    EXPECT_LE(relative_l2(chunked[1], whole[1]), 1e-5);
  }
}

TEST(ChunkedHead, ChangesOnlyRounding) { expect_chunks_change_only_rounding(on_cpu()); }
using GpuChunkedHead = NeedsGpu<testing::Test>;
TEST_F(GpuChunkedHead, ChangesOnlyRounding) { expect_chunks_change_only_rounding(on_gpu()); }
TEST_F(GpuChunkedHead, NeedsNoConditionalNodes) {
  expect_chunks_change_only_rounding(on_gpu({.fuse = false}));
}

}  // namespace
}  // namespace gputrain::nn
