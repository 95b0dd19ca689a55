// Language models that a host builds from layers, and feeds with its own tokens.
#include <fstream>

#include "tests/embed/host_fixture.hpp"

namespace gputrain {
namespace {

class Tokens : public HostTest, public testing::WithParamInterface<std::string> {
 protected:
  static constexpr std::int64_t context = 6, vocabulary = 11;

  Tokens() {
    for (std::int64_t i = 0; i < samples * context; ++i) {
      tokens[i] = (i + i / context) % vocabulary;
      labels[i] = i % 5 == 0 ? -100 : static_cast<int>((tokens[i] + 1) % vocabulary);
    }
    using namespace layers;
    const Layer block = transformer({.heads = 2, .causal = true, .rotary = true, .gated = true});
    config.set_layers({embedding(16, false), repeat(2, {block}), rms_norm(), tied_linear()})
        .set("data", "{format: host, type: int32, context: 6, classes: 11, samples: 48, val_fraction: 0}")
        .set("train", "{epochs: 5, batch_size: 8, shuffle: false, deterministic: true}")
        .set("optimizer", "{lr: 0.02}");
  }

  void SetUp() override {
    if (GetParam() == "cpu") return;
    if (devices().gpus.empty()) {
      ASSERT_EQ(std::getenv("GPUTRAIN_REQUIRE_GPU"), nullptr) << "there is no GPU";
      GTEST_SKIP() << "needs a GPU";
    }
    config.set("devices", "{gpus: [cuda:0]}");
  }

  double step_on_tokens(Rank& rank) const {
    const std::int64_t first = rank.steps() * rows % samples * context;
    return rank.step({&tokens[first], {rows, context}}, {&labels[first], {rows, context}});
  }

  std::vector<std::int64_t> tokens = std::vector<std::int64_t>(samples * context);
  std::vector<int> labels = std::vector<int>(samples * context);
};

TEST_P(Tokens, ARankLearnsWhatTrainLearnsAndAPredictorKnowsIt) {
  Rank rank(config, GetParam());
  while (rank.steps() < 30) step_on_tokens(rank);
  rank.save(path("own.safetensors"));
  train(config,
        {.data = HostData{{{tokens.data(), {samples, context}}, {labels.data(), {samples, context}}}}});
  EXPECT_TRUE(contents_of(path("own.safetensors")) == contents_of(path("run/model.safetensors")));

  Predictor predictor(path("run"), GetParam());
  EXPECT_EQ(predictor.input_type(), Tensor::int32);
  EXPECT_EQ(predictor.output_shape(), (Shape{context, vocabulary}));
  std::vector<float> logits(context * vocabulary);
  predictor.run({tokens.data(), {1, context}}, {logits.data(), {1, context, vocabulary}});
  for (std::int64_t position = 0; position < context; ++position) {
    const auto scores = std::span(logits).subspan(position * vocabulary, vocabulary);
    EXPECT_EQ(std::ranges::max_element(scores) - scores.begin(), position + 1);
  }
}

TEST_P(Tokens, ATokenOutsideTheVocabularyIsNamed) {
  Rank rank(config, GetParam());
  tokens[8] = vocabulary;
  EXPECT_THAT(message_of<InputError>([&] { step_on_tokens(rank); }), HasSubstr("the token 11"));
  EXPECT_EQ(rank.steps(), 0);
}

TEST_P(Tokens, AHostTunesAnAdapterOnTextAndPromptsAndExportsIt) {
  const auto write_text = [&](const std::string& phrase) {
    std::ofstream file(path("text.txt"));
    for (int i = 0; i < 200; ++i) file << phrase;
  };
  write_text("abcde");
  config.set("model", "{name: gpt2, options: {n_positions: 16, n_embd: 32, n_layer: 1, n_head: 2}}")
      .set("data", "{format: text, tokenizer: bytes}")
      .set("data.train", path("text.txt"))
      .set("train.epochs", "60")
      .set("optimizer.lr", "0.005");
  train(config);
  std::string streamed;
  const GenerateOptions options{.max_tokens = 6,
                                .on_text = [&](const std::string& text) { streamed += text; }};
  const Generation generation = generate(path("run"), GetParam(), "ab", options);
  EXPECT_EQ(streamed, "cdeabc");
  EXPECT_EQ(generation.ids, tokenize_texts(path("run"), {generation.text}).front());
  streamed.clear();
  EXPECT_EQ(generate_each(path("run"), GetParam(), {"ab", "cd"}, options).at(1).text, "eabcde");
  EXPECT_EQ(streamed, "cdeabc\n\neabcde");

  write_text("aedcb");
  train(config.set("model", "{lora: 8}").set("model.from", path("run")).set("output.dir", path("tuned")));
  export_hf(path("tuned"), path("merged"));
  for (const char* model : {"tuned", "merged"})
    EXPECT_EQ(generate(path(model), GetParam(), "ae", options).text, "dcbaed");
}

INSTANTIATE_TEST_SUITE_P(Cpu, Tokens, testing::Values("cpu"));
INSTANTIATE_TEST_SUITE_P(Gpu, Tokens, testing::Values("cuda:0"));

}  // namespace
}  // namespace gputrain
