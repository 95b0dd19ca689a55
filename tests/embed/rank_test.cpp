// Rank and Predictor on the CPU, and `train` on the host's arrays.
#include <future>

#include "tests/embed/host_fixture.hpp"

namespace gputrain {
namespace {

using Ranks = HostTest;

// Calls `work` with each of two ranks and its number, and returns their outputs.
template <class Work>
std::array<std::vector<float>, 2> on_two_ranks(const Config& config, const Work& work) {
  setenv("GPUTRAIN_ADDRESS", "127.0.0.1", 1);
  std::promise<std::string> sent;
  const auto run = [&](int number) {
    const auto broadcast = [&](void* bytes, std::size_t count) {
      if (number == 0) return sent.set_value({static_cast<char*>(bytes), count});
      sent.get_future().get().copy(static_cast<char*>(bytes), count);
    };
    Rank rank(config, "cpu", {number, 2, broadcast});
    return work(rank, number);
  };
  auto other = std::async(std::launch::async, run, 1);
  return {run(0), other.get()};
}

TEST_F(Ranks, SaveWhatTrainSaves) {
  for (const char* passes : {"1", "3"}) {
    config.set("train.accumulate", passes).set("data.augment", "{flip: true, cutout: 2}");
    Rank rank(config, "cpu");
    step(rank, 12);
    rank.save(path("own.safetensors"));
    train(config, {.overwrite = true, .data = arrays()});
    EXPECT_TRUE(contents_of(path("own.safetensors")) == contents_of(path("run/model.safetensors"))) << passes;
  }
}

// Four rows repeat evenly within eight, so even the batch norm sees what it would see of them alone.
TEST_F(Ranks, TakeAShortBatchAsABatchOfThatSize) {
  using namespace layers;
  config.set("schedule", "constant");
  for (const auto& [count, middle] : {std::pair(3L, layers::tanh()), {4L, batch_norm(1e-5, 0)}}) {
    config.set_layers({conv({.channels = 8, .kernel = 1}), middle, conv({.kernel = 1})});
    const Tensor short_inputs(x.data(), {count, 3, 4, 5});
    const Tensor short_targets(y.data(), {count, 2, 4, 5});
    Rank exact(Config(config).set("train.batch_size", std::to_string(count)), "cpu");
    Rank padded(config, "cpu");
    EXPECT_NEAR(padded.step(short_inputs, short_targets), exact.step(short_inputs, short_targets), 1e-6);
    for (Rank* rank : {&exact, &padded}) {
      EXPECT_EQ(rank->forward(short_inputs).shape, short_targets.shape);
      rank->backward({y.data(), short_targets.shape});
      rank->update();
    }
    EXPECT_LT(distance(outputs_of(padded), outputs_of(exact)), 1e-5);
    EXPECT_THAT(message_of<InputError>([&] {
                  padded.forward({x.data(), {0, 3, 4, 5}});
                }),
                HasSubstr("no sample"));
  }
}

TEST_F(Ranks, MixAndAverageAsTrainDoes) {
  config.set("train.ema", "0.9").set("data.augment", "{mixup: 0.5, cutmix: 1}");
  Rank first(config, "cpu");
  step(first, 5);
  first.save_checkpoint(path("checkpoint"));
  Rank second(config, "cpu");
  second.resume(path("checkpoint"));
  step(second, 7);
  second.save(path("own.safetensors"));
  train(config, {.data = arrays()});
  EXPECT_TRUE(contents_of(path("own.safetensors")) == contents_of(path("run/model.safetensors")));
}

TEST_F(Ranks, TakeBytesAndLabelsAsTrainDoes) {
  std::vector<std::uint8_t> bytes(x.size());
  std::ranges::transform(x, bytes.begin(),
                         [](float value) { return static_cast<int>(std::abs(value) * 60); });
  std::vector<std::int64_t> labels(bytes.begin(), bytes.begin() + samples * 20);
  for (std::int64_t& label : labels) label %= 3;
  config.set("data.type", "uint8")
      .set("data.target_shape", "[4, 5]")
      .set("data.classes", "3")
      .set("train.loss", "cross_entropy")
      .set("train.class_weights", "{0: 3}");
  Rank rank(config, "cpu");
  while (rank.steps() < 12) {
    const std::int64_t first = rank.steps() * rows % samples;
    rank.step({&bytes[first * inputs_each], {rows, 3, 4, 5}}, {&labels[first * 20], {rows, 4, 5}});
  }
  rank.save(path("own.safetensors"));
  train(config, {.data = HostData{{{bytes.data(), {samples, 3, 4, 5}}, {labels.data(), {samples, 4, 5}}}}});
  EXPECT_TRUE(contents_of(path("own.safetensors")) == contents_of(path("run/model.safetensors")));

  labels[25] = 3;
  Rank fresh(config, "cpu");
  EXPECT_THAT(message_of<InputError>([&] {
                fresh.step({bytes.data(), {rows, 3, 4, 5}}, {labels.data(), {rows, 4, 5}});
              }),
              HasSubstr("sample 1 has the label 3"));
  EXPECT_THAT(message_of<InputError>([&] { fresh.forward(inputs(0)); }), HasSubstr("must be uint8"));
}

TEST_F(Ranks, IgnoreTheLabelsThatTrainIgnores) {
  for (const std::string loss : {"cross_entropy", "bce"}) {
    std::vector<int> labels(samples * 20);
    for (std::size_t i = 0; i < labels.size(); ++i) labels[i] = i % 3 == 0 ? 255 : x[i] > 0 ? 1 : 0;
    config.set("data.target_shape", "[4, 5]").set("data.ignore_label", "255").set("train.loss", loss);
    config.set("data.classes", loss == "bce" ? "null" : "2");
    Rank rank(config, "cpu");
    while (rank.steps() < 12)
      rank.step(inputs(rank.steps()), {&labels[rank.steps() * rows % samples * 20], {rows, 4, 5}});
    rank.save(path("own.safetensors"));
    train(config,
          {.overwrite = true, .data = HostData{{arrays().train.inputs, {labels.data(), {samples, 4, 5}}}}});
    EXPECT_TRUE(contents_of(path("own.safetensors")) == contents_of(path("run/model.safetensors"))) << loss;
  }
}

TEST_F(Ranks, GetErrorsWithoutFlagsOrRepeatedKeys) {
  const std::string no_gpu = message_of<DeviceError>([&] { const Rank rank(config, "77"); });
  EXPECT_THAT(no_gpu, testing::AllOf(HasSubstr("the device \""), testing::Not(HasSubstr(" --")),
                                     testing::Not(HasSubstr("\n--"))));
  EXPECT_THAT(message_of<InputError>([&] { const Rank rank(config.set("train.epochs", "0"), "cpu"); }),
              testing::StartsWith("Config::set: train.epochs must be"));
}

TEST_F(Ranks, LearnTheSameFromTheHostsSquaredError) {
  Rank ours(config, "cpu");
  Rank hosts(config, "cpu");
  const std::vector<float> before = outputs_of(ours);
  step(ours, 12);
  step_with_own_squared_error(hosts, 5);
  step(hosts, 2);
  step_with_own_squared_error(hosts, 5);
  EXPECT_LT(distance(outputs_of(hosts), outputs_of(ours)), 1e-5);
  EXPECT_GT(distance(before, outputs_of(ours)), 0.1);
}

TEST_F(Ranks, SpeakInTheTargetsOwnUnits) {
  for (float& value : y) value = 100 + 2 * value;
  train(Config(config).set("data.normalize_targets", "auto"), {.data = arrays()});
  EXPECT_LT(distance(outputs_of(Predictor(path("run"), "cpu")), y), 0.03);

  // With a deviation near 2, the host's squared error is near 4 times the scaled one.
  config.set("data.normalize_targets", "auto").set_text("model.weights", path("run/model.safetensors"));
  Rank ours(config, "cpu");
  Rank hosts(config.set("optimizer.lr", "0.025").set("train.loss", "null"), "cpu");
  const std::vector<float> before = outputs_of(ours);
  step(ours, 1);
  step_with_own_squared_error(hosts, 1);
  EXPECT_LT(distance(outputs_of(hosts), outputs_of(ours)), 0.2 * distance(before, outputs_of(ours)));
}

TEST_F(Ranks, ResumeExactly) {
  Rank unbroken(config, "cpu");
  step(unbroken, 7);
  unbroken.save_checkpoint(path("state.safetensors"));
  step(unbroken, 5);
  Rank resumed(config, "cpu");
  resumed.resume(path("state.safetensors"));
  step(resumed, 5);
  EXPECT_EQ(outputs_of(resumed), outputs_of(unbroken));
  EXPECT_THAT(message_of<InputError>([&] { step(resumed, 1); }), HasSubstr("has ended after 12 steps"));
  EXPECT_THAT(message_of<InputError>(
                  [&] { Rank(config.set("optimizer.lr", "1"), "cpu").resume(path("state.safetensors")); }),
              HasSubstr("optimizer.lr is 1"));
}

TEST_F(Ranks, TuneGentlyByDefaultAndResumeWithTheRateOfTheirCheckpoint) {
  Rank(config, "cpu").save(path("start.safetensors"));
  config.set_text("model.weights", path("start.safetensors"))
      .set("optimizer", "adamw")
      .set("schedule", "constant");
  const auto after_steps = [&](const Config& stated) {
    Rank rank(stated, "cpu");
    step(rank, 3);
    rank.save_checkpoint(path("state.safetensors"));
    step(rank, 3);
    return outputs_of(rank);
  };
  const std::vector<float> by_default = after_steps(config);
  const std::vector<float> with_earlier_default = after_steps(Config(config).set("optimizer.lr", "0.001"));
  EXPECT_NE(by_default, with_earlier_default);
  Rank resumed(config, "cpu");
  resumed.resume(path("state.safetensors"));
  step(resumed, 3);
  EXPECT_EQ(outputs_of(resumed), with_earlier_default);
}

TEST_F(Ranks, RefuseABadBatchAndStayAsTheyWere) {
  Rank rank(config, "cpu");
  const std::vector<float> before = outputs_of(rank);
  const auto refusal = [&](const Tensor& given, const Tensor& wanted) {
    return message_of<InputError>([&] { rank.step(given, wanted); });
  };
  EXPECT_THAT(refusal({x.data(), {rows, 4, 5, 3}}, targets(0)), HasSubstr("should have [8, 3, 4, 5]"));
  EXPECT_THAT(refusal({x.data(), {9, 3, 4, 5}}, targets(0)), HasSubstr("should have [8, 3, 4, 5]"));
  EXPECT_THAT(refusal({x.data(), {}}, targets(0)), HasSubstr("cannot have the shape"));
  EXPECT_THAT(refusal({static_cast<float*>(nullptr), {rows, 3, 4, 5}}, targets(0)), HasSubstr("null"));
  EXPECT_THAT(refusal({x.data(), {rows, 3, 4, 5}, Tensor::device}, targets(0)), HasSubstr("device memory"));

  y[2 * outputs_each] = NAN;
  EXPECT_THAT(refusal(inputs(0), targets(0)), HasSubstr("nan in sample 2"));
  EXPECT_EQ(rank.steps(), 0);
  EXPECT_EQ(outputs_of(rank), before);
}

TEST_F(Ranks, RefuseTargetsThatDoNotSuitTheLoss) {
  const auto refusal = [&](const char* loss, const Tensor& wanted) {
    return message_of<InputError>(
        [&] { Rank(config.set("train.loss", loss), "cpu").step(inputs(0), wanted); });
  };
  const std::vector<int> ones(rows * outputs_each, 1);
  EXPECT_THAT(refusal("cross_entropy", targets(0)), HasSubstr("not probabilities"));
  EXPECT_THAT(refusal("cross_entropy", {ones.data(), {rows}}), HasSubstr("data.classes"));
  EXPECT_THAT(refusal("bce", targets(0)), HasSubstr("from 0 to 1"));
  EXPECT_THAT(refusal("null", targets(0)), HasSubstr("train.loss is needed"));
  std::ranges::fill(y, 1);
  config.set("train.loss", "bce");
  EXPECT_EQ(Rank(config, "cpu").step(inputs(0), {ones.data(), {rows, 2, 4, 5}}),
            Rank(config, "cpu").step(inputs(0), targets(0)));
}

TEST_F(Ranks, RefuseCallsOutOfTurn) {
  Rank rank(config, "cpu");
  EXPECT_THROW(rank.backward(targets(0)), InputError);
  rank.forward(inputs(0));
  EXPECT_THROW(rank.update(), InputError);
  outputs_of(rank);
  EXPECT_THROW(rank.backward(targets(0)), InputError);
  EXPECT_THROW(Rank(Config(config).set("data.augment.flip", "true"), "cpu").forward(inputs(0)), InputError);
  EXPECT_THROW(Rank(config.set("train.accumulate", "2"), "cpu").forward(inputs(0)), InputError);
}

TEST_F(Ranks, RefuseAConfigThatLeavesThemGuessing) {
  const auto refusal = [&](const char* key, const char* value) {
    return message_of<InputError>([&] { Rank(Config(config).set(key, value), "cpu"); });
  };
  EXPECT_THAT(refusal("data.samples", "null"), HasSubstr("set train.max_steps"));
  EXPECT_THAT(refusal("data.shape", "null"), HasSubstr("data.shape is missing"));
  EXPECT_THAT(refusal("data.target_shape", "null"), HasSubstr("data.target_shape is missing"));
  EXPECT_THAT(refusal("data.classes", "5"), HasSubstr("is for labels"));
  for (const char* data :
       {"{format: synthetic, shape: [3]}", "{format: csv, train: x, target: y}", "{format: images, path: x}"})
    EXPECT_THAT(refusal("data", data), HasSubstr("must be host"));
  EXPECT_THROW(Rank(config, "cpu", {.rank = 0, .size = 2}), InputError);
  EXPECT_THROW(Rank(config, "cuda:99"), DeviceError);
}

TEST_F(Ranks, StayInStepWhenOnlyOneRefusesACall) {
  const auto outputs = on_two_ranks(config.set("train.batch_size", "16"), [&](Rank& rank, int number) {
    if (number == 0) rank.save_checkpoint(path("0"));
    EXPECT_THROW(rank.resume(path(std::to_string(number))), InputError);
    EXPECT_THROW(rank.step(number == 0 ? targets(0) : inputs(0), targets(0)), InputError);
    rank.step(inputs(number), targets(number));
    return outputs_of(rank);
  });
  EXPECT_EQ(outputs[0], outputs[1]);
}

TEST_F(Ranks, WithoutRowsAddNothingOfTheirLastBatch) {
  config.set_layers({layers::conv({layers::automatic, 1})});
  Rank alone(config.set("train.batch_size", "16"), "cpu");
  for (const std::int64_t count : {16, 8})
    alone.step({x.data(), {count, 3, 4, 5}}, {y.data(), {count, 2, 4, 5}});
  const auto outputs = on_two_ranks(config, [&](Rank& rank, int number) {
    rank.step(inputs(number), targets(number));
    const std::int64_t count = number == 0 ? 8 : 0;
    rank.step({x.data(), {count, 3, 4, 5}}, {y.data(), {count, 2, 4, 5}});
    return outputs_of(rank);
  });
  EXPECT_LT(distance(outputs[0], outputs_of(alone)), 1e-5);
}

TEST_F(Ranks, WithSynchronisedNormsLearnWhatOneLearns) {
  Rank alone(config, "cpu");
  step(alone, 4);
  config.set("train.sync_batch_norm", "true").set("train.recompute", "true").set("train.accumulate", "auto");
  const auto outputs = on_two_ranks(config.set("devices.shares", "[3, 1]"), [&](Rank& rank, int number) {
    while (rank.steps() < 4) {
      const std::int64_t first = rank.steps() * rows + (number == 0 ? 0 : 6);
      rank.step({&x[first * inputs_each], {rank.rows(), 3, 4, 5}},
                {&y[first * outputs_each], {rank.rows(), 2, 4, 5}});
    }
    return outputs_of(rank);
  });
  EXPECT_LT(distance(outputs[0], outputs_of(alone)), 1e-5);
  for (const char* key : {"train.shard_optimizer", "train.shard_weights"})
    EXPECT_THAT(message_of<InputError>([&] { Rank(Config(config).set(key, "true"), "cpu"); }),
                HasSubstr("a Rank saves alone"));
}

TEST_F(Ranks, LearnTheSameWhenTheyOffload) {
  config.set(
      "model",
      "{layers: [flatten, linear: 600, tanh, linear: 600, tanh, linear: 600, linear: auto], freeze: ['3']}");
  Rank alone(config, "cpu");
  step(alone, 4);
  const auto outputs = on_two_ranks(
      config.set("train.offload", "true").set("devices.shares", "[3, 1]"), [&](Rank& rank, int number) {
        while (rank.steps() < 4) {
          const std::int64_t first = rank.steps() * rows + (number == 0 ? 0 : 6);
          rank.step({&x[first * inputs_each], {rank.rows(), 3, 4, 5}},
                    {&y[first * outputs_each], {rank.rows(), 2, 4, 5}});
        }
        return outputs_of(rank);
      });
  EXPECT_LT(distance(outputs[0], outputs_of(alone)), 1e-4);
}

TEST_F(Ranks, SaveNoWeightsThatAreNotFinite) {
  Rank rank(config.set("optimizer.lr", "1e25"), "cpu");
  EXPECT_THROW(step(rank, 12), RunError);
  EXPECT_THROW(rank.save(path("own.safetensors")), RunError);
  EXPECT_FALSE(fs::exists(path("own.safetensors")));
}

TEST_F(Ranks, LeaveNothingBehindWhereTheyCannotSave) {
  fs::create_directories(path("parent/taken"));
  EXPECT_THAT(message_of<RunError>([&] { Rank(config, "cpu").save(path("parent/taken")); }),
              HasSubstr("taken: Is a directory"));
  EXPECT_EQ(std::ranges::distance(fs::directory_iterator(path("parent"))), 1);
}

using Predictors = HostTest;

TEST_F(Predictors, GiveTheSameForAnyNumberOfRows) {
  Rank rank(config, "cpu");
  step(rank, 3);
  rank.save(path("own.safetensors"));
  const std::vector<float> expected = outputs_of(rank);
  Predictor predictor(path("own.safetensors"), "cpu");
  EXPECT_EQ(predictor.input_shape(), (Shape{3, 4, 5}));
  EXPECT_EQ(predictor.output_shape(), (Shape{2, 4, 5}));
  for (const std::int64_t count : {1, 5, 16, 1030, 0}) {
    std::vector<double> many(count * inputs_each);
    std::vector<float> outputs(count * outputs_each);
    for (std::size_t i = 0; i < many.size(); ++i) many[i] = x[i % x.size()];
    predictor.run({many.data(), {count, 3, 4, 5}}, {outputs.data(), {count, 2, 4, 5}});
    for (std::size_t i = 0; i < outputs.size(); ++i)
      ASSERT_NEAR(outputs[i], expected[i % expected.size()], 1e-5) << count;
  }
  EXPECT_THAT(message_of<InputError>([&] { predictor.run(inputs(0), targets(0)); }), HasSubstr("not const"));
  EXPECT_THROW(Predictor(path("absent"), "cpu"), InputError);
}

// With 1 MiB of memory, a Predictor has no room for a copy of these weights.
TEST_F(Predictors, DoNotNeedTheirFileOnceTheyAreMade) {
  config.set("model.layers", "[flatten, linear: 1024, relu, linear: auto]");
  Rank rank(config, "cpu");
  const std::vector<float> expected = outputs_of(rank);
  for (const char* limit_mib : {"0", "1"}) {
    rank.save(path("own.safetensors"));
    setenv("SLURM_MEM_PER_NODE", limit_mib, 1);
    Predictor predictor(path("own.safetensors"), "cpu");
    unsetenv("SLURM_MEM_PER_NODE");
    std::filesystem::resize_file(path("own.safetensors"), 0);
    EXPECT_LT(distance(outputs_of(std::move(predictor)), expected), 1e-5) << limit_mib;
  }
}

using Trainings = HostTest;

TEST_F(Trainings, BuildInCodeWhatYamlBuilds) {
  using namespace layers;
  const auto weights = [&](const Config& built) {
    Rank(built, "cpu").save(path("own.safetensors"));
    return contents_of(path("own.safetensors"));
  };
  config.set("data.target_shape", "[2]");
  const std::string from_yaml = weights(config.set("model.layers", R"(
- conv: {channels: 6, kernel: 3, stride: 2, padding: 4, dilation: 2, groups: 3, bias: false}
- batch_norm: {eps: 0.001, momentum: 0.2}
- residual: [relu, gelu]
- residual: {layers: [silu], shortcut: [tanh, sigmoid]}
- concat: [max_pool: {kernel: 3, stride: 1, padding: 1}]
- upsample: 3
- avg_pool: 2
- group_norm: {groups: 2, eps: 0.01}
- leaky_relu: 0.3
- global_avg_pool
- flatten
- dropout: 0.25
- linear: {features: 7, bias: false}
- linear: auto)"));
  config.set("model", "resnet18")
      .set_layers({conv({6, 3, 2, 4, 2, 3, false}), batch_norm(0.001, 0.2), residual({relu(), gelu()}),
                   residual({silu()}, {layers::tanh(), sigmoid()}), concat({max_pool({3, 1, 1})}),
                   upsample(3), avg_pool({2}), group_norm(2, 0.01), leaky_relu(0.3), global_avg_pool(),
                   flatten(), dropout(0.25), linear(7, false), linear(automatic)});
  EXPECT_TRUE(weights(config) == from_yaml);
}

TEST_F(Trainings, RefuseArraysThatDoNotFit) {
  const auto refusal = [&](const std::optional<HostData>& data) {
    return message_of<InputError>([&] { train(config, {.data = data}); });
  };
  EXPECT_THAT(refusal({}), HasSubstr("no program has brought the arrays"));
  EXPECT_THAT(refusal({{{inputs(0), arrays().train.targets}}}), HasSubstr("has 8 samples, but"));
  EXPECT_THAT(refusal({{{targets(0), targets(0)}}}), HasSubstr("should have [8, 3, 4, 5]"));
  EXPECT_THAT(refusal({{{{x.data(), {rows, 3, 4, 5}, Tensor::device}, targets(0)}}}),
              HasSubstr("device memory"));
  x[3 * inputs_each] = INFINITY;
  EXPECT_THAT(refusal(arrays()), HasSubstr("sample 3 holds inf"));
  config.set("data", "{format: synthetic, shape: [3]}");
  EXPECT_THAT(refusal(arrays()), HasSubstr("brought arrays too"));
  EXPECT_FALSE(fs::exists(path("run")));
}

TEST_F(Trainings, StopWithACheckpointHoweverTheyAreAsked) {
  config.set("train.epochs", "100000000");
  HostData data = arrays();
  data.val = {inputs(0), targets(0)};
  const auto is_validation = [](const Event& event) { return std::holds_alternative<Validation>(event); };
  const Summary first = train(config, {.stop_when = is_validation, .data = data});
  EXPECT_EQ(first.status, "stopped");

  struct Impatience {};
  const auto lose_patience = [&](const Event& event) {
    if (is_validation(event)) throw Impatience();
  };
  EXPECT_THROW(train(config, {.on_event = lose_patience, .resume = true, .data = data}), Impatience);

  const std::stop_source source;
  const auto ask = [&](const Event& event) {
    if (is_validation(event)) source.request_stop();
  };
  const Summary last =
      train(config, {.on_event = ask, .resume = true, .stop = source.get_token(), .data = data});
  EXPECT_GT(last.resumed_from_step, first.steps);
  EXPECT_TRUE(fs::exists(path("run/checkpoints/step-" + std::to_string(last.steps) + ".safetensors")));
}

}  // namespace
}  // namespace gputrain
