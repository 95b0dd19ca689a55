// Reads the keys of the `train` section that define the loss.
#include "runtime/config/sections.hpp"

namespace gputrain {
namespace {

void read_class_weights(const Value& weights, TrainSettings& train) {
  if (!weights) return;
  if (!weights.is(Node::map)) {
    if (!weights.is_word("balanced")) weights.fail_as_not("balanced, or a map like {0: 1, 1: 5}");
    weights.word({"balanced"});  // Reading the word records it in the resolved config.
    train.weights.balance_classes = true;
    return;
  }
  for (const std::string& key : weights.keys())
    train.weights.class_weights[key] = weights[key].number(non_negative);
}

void read_pos_weight(const Value& weights, TrainSettings& train) {
  if (weights.is_word("balanced")) {
    train.weights.balance_positives = weights.choice<bool>({{"balanced", true}});
    return;
  }
  if (weights.is(Node::map)) weights.fail_as_not("balanced, a number, or a list with one for each label");
  for (const Value& weight : weights.items())
    train.weights.pos_weight.push_back(weight.number({0, 1e9, true}));
}

}  // namespace

void read_loss(const Value& section, const DataSettings& data, const Plugins& plugins, TrainSettings& train) {
  const std::string name =
      section["loss"].word(plugins.objectives.names(), data.is_multi_label ? "bce" : "cross_entropy");
  train.objective = plugins.objectives.at(name);
  train.label_smoothing = section["label_smoothing"].number({0, 1}, 0);
  read_class_weights(section["class_weights"], train);
  const auto require_option = [&](const char* key, const char* problem) {
    if (std::ranges::count(train.objective.options, key) == 0) section[key].fail(problem);
  };
  const char* only_for_classes = "applies to the cross_entropy loss only\nremove it, or change train.loss";
  if (train.label_smoothing != 0) require_option("label_smoothing", only_for_classes);
  if (section.has("class_weights")) require_option("class_weights", only_for_classes);
  if (section.has("pos_weight")) {
    require_option("pos_weight", "applies to the bce loss only\nremove it, or use train.class_weights");
    read_pos_weight(section["pos_weight"], train);
  }
  if (data.is_multi_label && train.objective.targets != nn::TargetKind::labels)
    section["loss"].fail("must be bce for several labels a sample\nremove it");
  if (!data.has_tokens) return;
  if (name != "cross_entropy") section["loss"].fail("must be cross_entropy for tokens\nremove it");
  refuse_keys(section, {"class_weights"}, "the samples are tokens");
}

}  // namespace gputrain
