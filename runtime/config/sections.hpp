// Declares a struct for each section of a config, with its values checked and typed. Most fields have the
// name of their config key, which docs/config.md explains.
#pragma once

#include <cmath>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "nn/models/builtin.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/data_job.hpp"
#include "runtime/plugins/plugins.hpp"
#include "runtime/yaml/value.hpp"

namespace gputrain {

// A selector names GPUs in the syntax of --gpus, such as "0-3" or "auto:2". A pool is a named list of
// selectors.
using Selectors = std::vector<std::string>;
using Pools = std::map<std::string, Selectors>;

struct DeviceSettings {
  enum Order { listed, pci, speed, topology };

  std::optional<Selectors> gpus;
  std::optional<int> cpu_ranks;
  Selectors exclude;
  Pools pools;
  Order order = listed;
  std::vector<double> shares;   // Each rank's relative part of the batch; empty for equal or measured shares.
  bool measure_shares = false;  // True for `shares: auto`.
  int ranks_per_gpu = 1;
  std::optional<double> memory_limit_bytes, memory_limit_fraction;
  bool exclusive = false;
  bool bind_cpus = true;
  std::optional<double> wait_s;  // How long to wait for busy GPUs. It may be infinite.
  int min_gpus = 1;
  // No key sets these two.
  std::int64_t min_memory_mib = 0;  // `auto` passes over a GPU with less, on which the step would not fit.
  bool is_pool = false;             // True if each GPU will train runs of its own, in a sweep.
};

struct ModelSettings {
  nn::Layer network;
  nn::HubFormat hub;  // It has no library if the model is a list of layers.
  std::string yaml;   // The model's name or layers, and its adapter, as YAML, which weights files store.
  std::optional<fs::path> weights;
  std::vector<std::string> freeze;
  std::optional<nn::Lora> lora;
  std::optional<fs::path> base;  // Where the base of an adapter is, if it has moved.
  std::vector<fs::path> plugins;
};

// An Interval is a number of epochs or of steps.
struct Interval {
  std::int64_t count = 1;
  bool in_epochs = true;

  std::int64_t steps(std::int64_t steps_per_epoch) const {
    return in_epochs ? count * steps_per_epoch : count;
  }
};

// A Quantity is a number followed by a unit, such as "500 steps" or "10m".
struct Quantity {
  explicit Quantity(const std::string& text) {
    const std::size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
    count = parse_number<double>(text.substr(0, digits)).value_or(0);
    unit = lowercase(trimmed(text.substr(digits)));
  }

  std::optional<Interval> interval() const {
    const bool in_epochs = unit == "epoch" || unit == "epochs";
    const bool is_whole = count >= 1 && count < 0x1p31 && count == std::floor(count);
    if (!is_whole || !(in_epochs || unit == "step" || unit == "steps")) return std::nullopt;
    return Interval{static_cast<std::int64_t>(count), in_epochs};
  }

  std::optional<double> seconds() const {
    const std::map<std::string, double> units{{"ms", 0.001},   {"s", 1},    {"sec", 1},     {"second", 1},
                                              {"seconds", 1},  {"m", 60},   {"min", 60},    {"minute", 60},
                                              {"minutes", 60}, {"h", 3600}, {"hour", 3600}, {"hours", 3600}};
    return count > 0 && count < 1e9 && units.contains(unit) ? std::optional(count * units.at(unit))
                                                            : std::nullopt;
  }

  double count = 0;
  std::string unit;
};

struct OutputSettings {
  int log_every = 50;
  std::optional<Interval> checkpoint_interval;  // If empty, `checkpoint_seconds` applies.
  double checkpoint_seconds = 600;
  int keep = 2;  // The number of checkpoints to keep.
  bool save = true;
};

// The keys under `train` that save memory.
constexpr std::array<std::pair<const char*, bool nn::Savings::*>, 4> saving_keys{
    {{"recompute", &nn::Savings::recompute},
     {"shard_optimizer", &nn::Savings::shard_optimizer},
     {"shard_weights", &nn::Savings::shard_weights},
     {"offload", &nn::Savings::offload}}};

inline std::map<std::string, bool> by_key(const nn::Savings& savings) {
  std::map<std::string, bool> values;
  for (const auto& [key, saving] : saving_keys) values[key] = savings.*saving;
  return values;
}

struct TrainSettings {
  int epochs = 10;
  std::optional<std::int64_t> max_steps;
  int batch_size = 256, accumulate = 1;
  // True for `accumulate: auto`, which counts as 1 until fit_to_memory replaces it.
  bool accumulate_is_auto = false;
  nn::Savings savings;  // `auto` counts as false until then, and stays in the config.
  bool sync_batch_norm = false;
  std::optional<nn::DType> exchange;  // It is empty for `auto`.
  nn::Objective objective;            // What train.loss names.
  double label_smoothing = 0;
  TargetWeights weights;
  std::string precision;
  Interval validate_every;
  std::string monitor = "val_loss";
  std::optional<int> patience;
  bool shuffle = true;
  std::uint64_t seed = 0;
  bool deterministic = false;
  double timeout_s = 300;

  bool is_regression() const { return objective.targets == nn::TargetKind::values; }
};

struct OptimizerGroup {
  std::vector<std::string> match;
  std::optional<double> lr_scale, weight_decay;
  std::string origin;  // Where the group was written, for error messages.
};

struct OptimizerSettings {
  nn::Optimizer rule;
  double weight_decay = 0;
  std::vector<OptimizerGroup> groups;
};

struct ScheduleSettings {
  nn::ScheduleKind kind = nn::ScheduleKind::constant;
  double warmup_epochs = 0;
  std::optional<std::int64_t> warmup_steps;
  std::vector<double> milestones;  // The epochs at which the learning rate is multiplied by `gamma`.
  double gamma = 0.1, final = 0;
  int patience = 10;
};

// These read the larger sections, each in its own source file. They throw InputError.
DeviceSettings read_devices(const Value& section);
ModelSettings read_model(const Value& section, const Plugins& plugins, bool is_causal_on_tokens);
// `model` has the sizes of a built-in language model.
DataSettings read_data(const Value& section, const std::optional<nn::TokenLimits>& model);

// Returns the keys of the `data` section, for every format.
Keys all_data_keys();

// Reads $XDG_CONFIG_HOME/gputrain/pools.yaml. Returns no pools if the file does not exist.
Pools read_user_pools();

}  // namespace gputrain
