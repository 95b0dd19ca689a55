// Tests reading a config: its defaults, the spellings that it accepts, and its error messages.
#include <gputrain/errors.hpp>

#include "runtime/config/settings.hpp"
#include "tests/support/errors.hpp"

namespace gputrain {
namespace {

using testing::HasSubstr;

const std::string data_line = "data: {format: synthetic, shape: [4]}\n";
const std::string minimal = "model: mlp\n" + data_line;

std::string error_for(const std::string& yaml) {
  return message_of<InputError>([&] { read_settings(Config::parse(yaml)); });
}

std::string resolved_yaml_for(const std::string& yaml) {
  return read_settings(Config::parse(yaml)).resolved_yaml;
}

TEST(Config, APluginsLossTakesThePlaceOfALaterBuiltinOne) {
  Config config = Config::parse(minimal).set("train.loss", "huber");
  EXPECT_FALSE(read_settings(config).train.objective.is_device_only);
  EXPECT_TRUE(read_settings(config.set_text("model.plugins", SNAKE_LIBRARY)).train.objective.is_device_only);
}

TEST(Config, DefaultsAreThoseOfTheReference) {
  const Settings settings = read_settings(Config::parse(minimal));
  EXPECT_EQ(settings.train.epochs, 10);
  EXPECT_EQ(settings.train.batch_size, 256);
  EXPECT_EQ(settings.optimizer.rule.kind, nn::OptimizerKind::adamw);
  EXPECT_EQ(settings.optimizer.rule.lr, 0.001);
  EXPECT_EQ(settings.optimizer.weight_decay, 0);
  EXPECT_EQ(settings.data.val_fraction, 0.1);
  EXPECT_EQ(settings.output.log_every, 50);
  EXPECT_FALSE(settings.devices.gpus);
  EXPECT_EQ(resolved_yaml_for(settings.resolved_yaml), settings.resolved_yaml);
}

TEST(Config, EachMistakeIsNamedWithItsLine) {
  const std::vector<std::pair<std::string, std::string>> mistakes{
      {"trian: {}", "config:3: unknown key 'trian'\ndid you mean 'train'?"},
      {"train:\n  seed: 1\n  epoch: 3", "config:5: unknown key 'train.epoch'\ndid you mean 'train.epochs'?"},
      {"train: {lr: 0.1}", "did you mean 'optimizer.lr'?"},
      {"epochs: 3", "did you mean 'train.epochs'?"},
      {"train:\n  epochs: ten", "config:4: train.epochs must be a whole number"},
      {"train: {epochs: 2.5}", "but is '2.5'"},
      {"train: {epochs: 0}", "of at least 1"},
      {"train: {epochs: 4294967297}", "at most 2147483647"},
      {"train: {epochs: [1]}", "but is a list"},
      {"train: 5", "train must be a map"},
      {"train:\n  epochs:3", "with a space after the colon"},
      {"train: {shuffle: maybe}", "true or false"},
      {"train: {loss: crossentropy}", "did you mean 'cross_entropy'?"},
      {"train: {loss: mse, label_smoothing: 0.1}", "cross_entropy loss only"},
      {"train: {loss: l1, monitor: val_accuracy}", "use val_loss"},
      {"train: {validate_every: 5}", "a count with its unit"},
      {"train: {timeout: 300}", "with its unit"},
      {"output: {checkpoint_every: 5}", "a number with its unit"},
      {"optimizer: {lr: nan}", "optimizer.lr must be a number of at least 0"},
      {"optimizer:\n  lr: 0,001", "write it like 0.001"},
      {"optimizer: {momentum: 0.9}", "has no effect, because the optimizer is adamw"},
      {"optimizer: {name: sgd, nesterov: true}", "needs a momentum"},
      {"optimizer: {betas: [0.9, 1]}", "optimizer.betas[1] must be a number of at least 0 and below 1"},
      {"optimizer: {betas: 0.9}", "a list of two"},
      {"schedule: step", "must list 1 to 32 epochs"},
      {"schedule: {warmup_epochs: 1, warmup_steps: 5}", "both given"},
      {"devices: {gpus: 2}", "write [2] for nvidia-smi's GPU 2, or auto:2"},
      {"devices: {shares: auto}\ntrain: {deterministic: true}", "differs from run to run"},
      {"optimizer: {groups: [match: bias]}", "changes nothing"},
      {"devices: {memory_limit: 8}", "a size like 8GiB"},
      {"devices: {memory_limit: 140%}", "a size like 8GiB"},
      {"model: lenet", "config:3: 'model' is given twice, first at config:1"},
      {"train:\n\tepochs: 3", "config:4: this is not valid YAML"},
      {"---\ntrain: {}", "a second YAML document"},
      {"train: &loop {epochs: *loop}", "expands past the limit"},
  };
  for (const auto& [yaml, message] : mistakes) EXPECT_THAT(error_for(minimal + yaml), HasSubstr(message));
}

TEST(Config, EachMistakeInAModelIsNamed) {
  const std::vector<std::pair<std::string, std::string>> mistakes{
      {"", "model.name is missing"},
      {"modle: mlp", "did you mean 'model'?"},
      {"model: resnet-18", "did you mean 'resnet18'?"},
      {"model: {name: mlp, layers: [relu]}", "model.layers is given"},
      {"model: {layers: []}", "lists no layer"},
      {"model: {layers: [batchnorm]}", "did you mean 'batch_norm'?"},
      {"model: {layers: [maxpool: 2]}", "max_pool'?"},
      {"model: {layers: [linear]}", "model.layers[0].linear.features is missing"},
      {"model: {layers: [conv: {channels: 8, kernel_size: 3}]}", "conv.kernel'?"},
      {"model: {layers: [relu: 6]}", "takes no options"},
      {"model: {layers: [dropout: 1]}", "below 1"},
      {"model: {layers: [max_pool: {kernel: 2, padding: 2}]}", "at most half the kernel"},
      {"model:\n  layers:\n    - conv:\n      channels: 8", "indent its options"},
  };
  for (const auto& [yaml, message] : mistakes) EXPECT_THAT(error_for(data_line + yaml), HasSubstr(message));
}

TEST(Config, AnAliasBombEndsAtOnce) {
  std::string yaml = "a0: &a0 [x, x, x, x, x, x, x, x]\n";
  for (int level = 1; level < 20; ++level) {
    const std::string name = "a" + std::to_string(level);
    yaml.append(name).append(": &").append(name).append(" [");
    for (int copy = 0; copy < 8; ++copy)
      yaml.append("*a").append(std::to_string(level - 1)).append(copy < 7 ? ", " : "]\n");
  }
  EXPECT_THAT(error_for(yaml), HasSubstr("expands past the limit"));
}

TEST(Config, OrdinarySpellingsReadAlike) {
  const std::string clean = resolved_yaml_for(minimal + "train: {shuffle: false}\noptimizer: {lr: 0.01}");
  EXPECT_EQ(resolved_yaml_for("\xef\xbb\xbf---\r\nmodel: MLP\r\n" + data_line +
                              "train:\r\n  shuffle: No\r\noptimizer:\r\n  lr: 1e-2  # why\r\n"),
            clean);
  EXPECT_EQ(
      resolved_yaml_for(
          minimal +
          "train: {shuffle: 'false', patience: ~}\noptimizer: {name: AdamW, lr: \"+.01\"}\nschedule:\n"),
      clean);
}

TEST(Config, AShortFormMayBeAList) {
  EXPECT_EQ(resolved_yaml_for(data_line + "model: {layers: [max_pool: [2, 1]]}"),
            resolved_yaml_for(data_line + "model: {layers: [max_pool: {kernel: [2, 1]}]}"));
}

TEST(Config, SetChangesOneKeyOfACopy) {
  const Config original = Config::parse(minimal + "optimizer: sgd\ntrain: {epochs: 4, seed: 9}");
  Config changed = original;
  changed.set("optimizer.lr", "0.5")
      .set("train.epochs", "3")
      .set("devices.gpus", "1,2")
      .set_text("devices.exclude", "name:a: [b");
  const Settings settings = read_settings(changed);
  EXPECT_EQ(settings.optimizer.rule.kind, nn::OptimizerKind::sgd);
  EXPECT_EQ(settings.optimizer.rule.lr, 0.5);
  EXPECT_EQ(settings.train.seed, 9);
  EXPECT_EQ(settings.devices.gpus, (Selectors{"1", "2"}));
  EXPECT_EQ(settings.devices.exclude, Selectors{"name:a: [b"});
  EXPECT_EQ(read_settings(original).train.epochs, 4);
  EXPECT_THAT(message_of<InputError>([&] { read_settings(changed.set("train.epocs", "1", "--set")); }),
              HasSubstr("--set: unknown key 'train.epocs'"));
}

}  // namespace
}  // namespace gputrain
