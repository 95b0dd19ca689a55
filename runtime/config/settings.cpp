#include "runtime/config/settings.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <cmath>

#include "runtime/base/text.hpp"
#include "runtime/hub/model_source.hpp"

namespace gputrain {
namespace {

const std::vector<std::pair<std::string, Keys>> section_keys{
    {"devices",
     {"gpus", "cpu", "exclude", "pools", "order", "shares", "ranks_per_gpu", "memory_limit", "exclusive",
      "bind_cpus", "wait", "min_gpus"}},
    {"model",
     {"name", "from", "options", "layers", "weights", "freeze", "lora", "base", "plugins", "requires"}},
    {"data", {}},  // The kinds of data list their own keys.
    {"train", {"epochs",         "max_steps",       "batch_size",      "accumulate",
               "loss",           "label_smoothing", "class_weights",   "precision",
               "validate_every", "monitor",         "patience",        "shuffle",
               "seed",           "deterministic",   "timeout",         "ema",
               "recompute",      "exchange",        "shard_optimizer", "sync_batch_norm",
               "pos_weight",     "shard_weights",   "offload"}},
    {"optimizer",
     {"name", "lr", "weight_decay", "betas", "eps", "momentum", "nesterov", "clip_norm", "groups"}},
    {"schedule", {"name", "warmup_epochs", "warmup_steps", "milestones", "gamma", "patience", "final"}},
    {"output", {"dir", "log_every", "checkpoint_every", "keep", "save"}},
};

constexpr Range step_count{1, 1e15};

// Refuses unknown keys in every section. This check runs before any value is read, because a misspelt key is
// the likely cause of any other error.
void check_keys(const Value& root) {
  auto known = section_keys;
  Keys sections;
  Keys dotted;
  for (auto& [section, keys] : known) {
    if (section == "data") keys = all_data_keys();
    sections.push_back(section);
    for (const std::string& key : keys) dotted.push_back(fmt::format("{}.{}", section, key));
  }
  root.allow(sections, dotted);
  for (const auto& [section, keys] : known) root[section].allow(keys, dotted);
}

Interval read_interval(const Value& value) {
  const std::optional<Interval> interval = Quantity(value.text("1 epoch")).interval();
  if (!interval) value.fail_as_not("a count with its unit, like '1 epoch' or '500 steps'");
  return *interval;
}

double read_timeout(const Value& value) {
  const double seconds = Quantity(value.text("5m")).seconds().value_or(0);
  if (seconds < 1) value.fail_as_not("a second or more with its unit, like 30s, 5m or 1h");
  return seconds;
}

std::optional<double> read_wait(const Value& value) {
  if (!value) return std::nullopt;
  if (value.is_word("true") || value.is_word("false"))
    return value.flag(false) ? std::optional(HUGE_VAL) : std::nullopt;
  const std::optional<double> seconds = Quantity(value.text()).seconds();
  if (!seconds) value.fail_as_not("true, or the longest wait with its unit, like 30m or 12h");
  return seconds;
}

OutputSettings read_output(const Value& section) {
  OutputSettings output{section["log_every"].integer(at_least_one, 50)};
  const Quantity period(section["checkpoint_every"].text("10m"));
  if (!period.interval() && !period.seconds())
    section["checkpoint_every"].fail_as_not("a number with its unit, like 10m, '1 epoch' or '500 steps'");
  output.checkpoint_interval = period.interval();
  output.checkpoint_seconds = period.seconds().value_or(HUGE_VAL);
  output.keep = section["keep"].integer(at_least_one, output.keep);
  output.save = !section.has("save") || section["save"].flag(true);
  return output;
}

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
  forbid_keys(section, {"class_weights"}, "the samples are tokens");
}

// Which of a classifier's figures are measured is known only once its data is loaded.
std::string read_monitor(const Value& value, const TrainSettings& train, bool has_tokens) {
  std::string name = value.word({"val_loss", "val_accuracy", "val_balanced_accuracy", "val_f1", "val_auc",
                                 "val_iou", "val_dice", "val_r2", "val_mae", "val_perplexity"},
                                "val_loss");
  const bool is_of_quantities = name == "val_r2" || name == "val_mae";
  if (name == "val_loss") return name;
  if (has_tokens != (name == "val_perplexity"))
    value.fail(has_tokens
                   ? "is " + name + ", which is not measured for tokens\nuse val_loss or val_perplexity"
                   : "is val_perplexity, which only tokens have\nuse val_loss");
  if (train.is_regression() != is_of_quantities)
    value.fail("is " + name +
               (is_of_quantities ? ", which only a regression has\nuse val_loss"
                                 : ", which a regression does not have\nuse val_loss, val_r2 or val_mae"));
  return name;
}

// Reads how a step's work is divided between passes and ranks.
void read_distribution(const Value& section, bool has_tokens, TrainSettings& train) {
  const Value accumulate = section["accumulate"];
  train.accumulate_is_auto = accumulate ? accumulate.is_word("auto") : has_tokens;
  if (train.accumulate_is_auto)
    accumulate.word({"auto"}, "auto");  // Reading the word records it in the resolved config.
  else
    train.accumulate = accumulate.integer(at_least_one, 1);
  for (const auto& [key, saving] : saving_keys)
    train.savings.*saving = section[key].flag_or_auto().value_or(false);
  train.exchange = section["exchange"].choice<std::optional<nn::DType>>(
      {{"auto", std::nullopt}, {"fp32", nn::DType::f32}, {"bf16", nn::DType::bf16}});
  train.sync_batch_norm = section["sync_batch_norm"].flag(false);
}

TrainSettings read_train(const Value& section, const DataSettings& data, const Plugins& plugins) {
  const bool has_tokens = data.has_tokens;
  TrainSettings train;
  train.epochs = section["epochs"].integer(at_least_one, 10);
  if (const Value steps = section["max_steps"]) train.max_steps = steps.integer64(step_count);
  train.batch_size = section["batch_size"].integer(at_least_one, has_tokens ? 8 : 256);

  read_distribution(section, has_tokens, train);
  read_loss(section, data, plugins, train);
  train.precision = section["precision"].word({"auto", "bf16", "fp16", "fp8", "tf32", "fp32"}, "auto");
  train.validate_every = read_interval(section["validate_every"]);
  train.monitor = read_monitor(section["monitor"], train, has_tokens);
  if (const Value patience = section["patience"]) train.patience = patience.integer(at_least_one);
  train.shuffle = section["shuffle"].flag(true);
  train.seed = section["seed"].integer64(non_negative, 0);
  train.deterministic = section["deterministic"].flag(false);
  train.timeout_s = read_timeout(section["timeout"]);
  return train;
}

OptimizerGroup read_group(const Value& value) {
  value.allow({"match", "lr_scale", "weight_decay"});
  OptimizerGroup group{.origin = value.origin()};
  group.match = value["match"].texts();
  if (group.match.empty())
    value["match"].fail("is missing\nlist the starts of tensor names, or the kinds bias and norm");
  if (const Value scale = value["lr_scale"]) group.lr_scale = scale.number(non_negative);
  if (const Value decay = value["weight_decay"]) group.weight_decay = decay.number(non_negative);
  if (!group.lr_scale && !group.weight_decay)
    value.fail("changes nothing\ngive it an lr_scale or a weight_decay");
  return group;
}

OptimizerSettings read_optimizer(const Value& section) {
  OptimizerSettings optimizer;
  nn::Optimizer& rule = optimizer.rule;
  rule.kind = section.or_short_for("name").choice<nn::OptimizerKind>(
      {{"adamw", nn::OptimizerKind::adamw}, {"sgd", nn::OptimizerKind::sgd}});
  rule.lr = section["lr"].number(non_negative, rule.lr);
  optimizer.weight_decay = section["weight_decay"].number(non_negative, 0);
  if (rule.kind == nn::OptimizerKind::adamw) {
    forbid_keys(section, {"momentum", "nesterov"}, "the optimizer is adamw, which takes betas");
    const Value betas = section["betas"];
    if (betas && betas.items().size() != 2) betas.fail_as_not("a list of two numbers, like [0.9, 0.999]");
    rule.beta1 = betas.item(0).number(below_one, rule.beta1);
    rule.beta2 = betas.item(1).number(below_one, rule.beta2);
    rule.eps = section["eps"].number({1e-30, 1e30}, rule.eps);
  } else {
    forbid_keys(section, {"betas", "eps"}, "the optimizer is sgd, which takes momentum");
    rule.momentum = section["momentum"].number(below_one, 0);
    rule.nesterov = section["nesterov"].flag(false);
    if (rule.nesterov && rule.momentum == 0)
      section["nesterov"].fail("needs a momentum\nset optimizer.momentum, usually to 0.9");
  }
  if (const Value norm = section["clip_norm"]) rule.clip_norm = norm.number(positive);
  for (const Value& group : section["groups"].items()) optimizer.groups.push_back(read_group(group));
  return optimizer;
}

ScheduleSettings read_schedule(const Value& section) {
  using enum nn::ScheduleKind;
  ScheduleSettings schedule;
  schedule.kind = section.or_short_for("name").choice<nn::ScheduleKind>(
      {{"constant", constant}, {"cosine", cosine}, {"linear", linear}, {"step", step}, {"plateau", plateau}});
  schedule.warmup_epochs = section["warmup_epochs"].number({0, 1e6}, 0);
  if (const Value steps = section["warmup_steps"]) {
    if (schedule.warmup_epochs != 0)
      steps.fail("and schedule.warmup_epochs are both given\nkeep one of them");
    schedule.warmup_steps = steps.integer64({0, step_count.max});
  }
  if (schedule.kind != cosine && schedule.kind != linear)
    forbid_keys(section, {"final"}, "the schedule is neither `cosine` nor `linear`");
  if (section.has("final")) schedule.final = section["final"].number({0, 1});
  if (schedule.kind == plateau) {
    forbid_keys(section, {"milestones"}, "the schedule is not `step`");
    schedule.patience = section["patience"].integer({0, 1e9}, schedule.patience);
    schedule.gamma = section["gamma"].number({0, 1, true, true}, schedule.gamma);
    return schedule;
  }
  forbid_keys(section, {"patience"}, "the schedule is not `plateau`");
  if (schedule.kind != step) {
    forbid_keys(section, {"milestones", "gamma"}, "the schedule is not `step`");
    return schedule;
  }
  for (const Value& milestone : section["milestones"].items())
    schedule.milestones.push_back(milestone.number({0, 1e6}));
  if (schedule.milestones.empty() || schedule.milestones.size() > nn::Schedule::max_milestones) {
    section["milestones"].fail(
        fmt::format("must list 1 to {} epochs, like [30, 60]", nn::Schedule::max_milestones));
  }
  schedule.gamma = section["gamma"].number(positive, schedule.gamma);
  return schedule;
}

// Workers and later resumes read the resolved config, so it must be within the limits too.
void check_resolved_fits(const std::string& yaml, const Value& root) {
  if (yaml.size() < max_yaml_values) return;
  try {
    if (yaml.size() <= max_yaml_bytes && parse_yaml(yaml, {}).kind == Node::map) return;
  } catch (const InputError&) {
    // The error below covers this case too.
  }
  root.fail(
      fmt::format("is past the limit of {} values or 1 MiB once its defaults are filled in\nuse fewer layers",
                  max_yaml_values));
}

}  // namespace

Settings read_settings(const Config& config) {
  Resolved resolved;
  const Node document = resolve_model_source(config.document().root);
  const Value root(document, resolved);
  if (!root) root.fail("is empty\nit needs at least `model` and `data`");
  check_keys(root);
  const Plugins plugins(root["model"]);
  Settings settings{{config},
                    read_devices(root["devices"]),
                    read_model(root["model"], plugins, config.document().is_causal_on_tokens)};
  settings.devices.wait_s = read_wait(root["devices"]["wait"]);
  settings.data = read_data(root["data"], settings.model.network.tokens);
  settings.train = read_train(root["train"], settings.data, plugins);
  settings.optimizer = read_optimizer(root["optimizer"]);
  settings.schedule = read_schedule(root["schedule"]);
  settings.output = read_output(root["output"]);
  if (const Value ema = root["train"]["ema"]) settings.optimizer.rule.ema = ema.number(below_one);
  if (settings.train.deterministic && settings.devices.measure_shares) {
    settings.refuse("devices.shares",
                    "is auto, which differs from run to run, and train.deterministic is on\ngive the shares "
                    "as weights, such as the batches in an earlier run's plan.json");
  }
  if (const int waited = settings.schedule.patience + 1;
      settings.schedule.kind == nn::ScheduleKind::plateau &&
      settings.train.patience.value_or(waited + 1) <= waited)
    settings.refuse("train.patience",
                    fmt::format("would stop the run before the plateau schedule lowers the rate, after {} "
                                "without a gain\nraise it, or lower schedule.patience",
                                counted(waited, "validation")));
  if (settings.data.ignore_label && settings.train.is_regression())
    settings.refuse("data.ignore_label", "applies to labels, which a regression does not have\nremove it");
  settings.resolved_yaml = resolved.to_yaml();
  check_resolved_fits(settings.resolved_yaml, root);
  settings.properties = resolved.to_properties();
  if (const Value dir = root["output"]["dir"]) settings.output_dir = dir.path();
  return settings;
}

DataJob Settings::data_job(const DataRequest& request) const {
  return {request,       {config},      data,          train.objective.targets,
          train.weights, model.network, model.weights, train.batch_size};
}

}  // namespace gputrain
