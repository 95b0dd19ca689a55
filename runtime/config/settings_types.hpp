// Declares a struct for each section of a config, with its values checked and typed. Most fields have the
// name of their config key, which docs/config.md explains.
#pragma once

#include <gputrain/train.hpp>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "nn/graph/optimizer.hpp"
#include "nn/graph/pointwise.hpp"
#include "nn/model/layers.hpp"
#include "runtime/base/files.hpp"
#include "runtime/config/encoding.hpp"

namespace gputrain {

using Selectors = std::vector<std::string>;
using Pools = std::map<std::string, Selectors>;

struct DeviceSettings {
  enum Order { listed, pci, speed, topology };

  std::optional<Selectors> gpus;
  std::optional<int> cpu_ranks;
  Selectors exclude;
  Pools pools;
  Order order = listed;
  std::vector<double> shares;  // empty for equal or measured ones
  bool measure_shares = false;
  int ranks_per_gpu = 1;
  std::optional<double> memory_limit_bytes, memory_limit_fraction;
  bool exclusive = false;
  bool bind_cpus = true;
};

struct ModelSettings {
  nn::Layers layers;
  std::string yaml;  // the name or the layers, which weight files carry
  std::optional<fs::path> weights;
  std::vector<std::string> freeze;
};

// Per channel, or one value for all.
struct Moments {
  std::vector<double> mean, std;

  static Moments none(int channels) { return {std::vector(channels, 0.0), std::vector(channels, 1.0)}; }
};

inline Moments imagenet_moments() { return {{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}}; }

struct ArrayFiles {
  fs::path inputs, targets;
};

constexpr int max_classes = 1'000'000;

struct TableSettings {
  fs::path train;
  std::optional<fs::path> val;
  std::vector<std::string> targets, ignore, categorical;
  std::optional<std::string> id;
  std::string missing = "error";  // or drop, or fill
  std::optional<char> decimal_mark;
};

struct DataSettings {
  enum Format { idx, cifar, npy, csv, images, synthetic, host };
  enum Layout { unstated, nchw, nhwc };

  Format format = idx;
  std::string format_name;
  fs::path path;
  ArrayFiles train;
  std::optional<ArrayFiles> val;
  Layout layout = unstated;
  Shape shape, target_shape;
  int samples = 0;
  std::optional<int> classes;
  double val_fraction = 0.1;
  std::uint64_t split_seed = 0;
  std::optional<Moments> normalize;  // empty for auto
  bool normalize_targets = true;
  nn::Augmentation augment;
  bool resized_crop = false;
  bool stream = false;  // even what would fit in memory
  TableSettings table;
  ImageRule image;
  std::vector<fs::path> pictures;  // to predict for
  std::optional<bool> host_bytes;  // whether the host's inputs are uint8, if that is stated
  std::optional<HostData> host_arrays;
};

struct Interval {
  std::int64_t count = 1;
  bool in_epochs = true;

  std::int64_t steps(std::int64_t steps_per_epoch) const {
    return in_epochs ? count * steps_per_epoch : count;
  }
};

struct OutputSettings {
  int log_every = 50;
  std::optional<Interval> checkpoint_interval;  // else by the clock
  double checkpoint_seconds = 600;
  int keep = 2;
};

struct TrainSettings {
  enum Monitor { val_loss, val_accuracy, val_balanced_accuracy };

  int epochs = 10;
  std::optional<std::int64_t> max_steps;
  int batch_size = 256, accumulate = 1;
  nn::LossKind loss = nn::LossKind::cross_entropy;
  std::string loss_name;
  double label_smoothing = 0;
  bool balance_classes = false;
  std::map<std::string, double> class_weights;  // by name or number
  std::string precision;
  Interval validate_every;
  Monitor monitor = val_loss;
  std::optional<int> patience;
  bool shuffle = true;
  std::uint64_t seed = 0;
  bool deterministic = false;
  double timeout_s = 300;

  bool is_regression() const { return loss == nn::LossKind::mse || loss == nn::LossKind::l1; }
};

struct OptimizerGroup {
  std::vector<std::string> match;
  std::optional<double> lr_scale, weight_decay;
  std::string origin;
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
  std::vector<double> milestones;  // in epochs
  double gamma = 0.1;
};

}  // namespace gputrain
