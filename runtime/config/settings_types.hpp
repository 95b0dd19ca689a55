// Declares a struct for each section of a config, with its values checked and typed. Most fields have the
// name of their config key, which docs/config.md explains.
#pragma once

#include <gputrain/train.hpp>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "nn/graph/optimizer.hpp"
#include "nn/models/builtin.hpp"
#include "nn/objectives/objective.hpp"
#include "runtime/base/files.hpp"
#include "runtime/base/json.hpp"
#include "runtime/config/encoding.hpp"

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
  bool is_pool = false;  // True if each GPU will train runs of its own, in a sweep.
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

// Moments are the means and standard deviations that normalise data. There is one of each per channel, or one
// for all channels.
struct Moments {
  std::vector<double> mean, std;

  // Returns the moments that leave data unchanged.
  static Moments none(int channels) { return {std::vector(channels, 0.0), std::vector(channels, 1.0)}; }
};

GPUTRAIN_JSON_FIELDS(Moments, mean, std)

inline Moments imagenet_moments() { return {{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}}; }

struct ArrayFiles {
  fs::path inputs, targets;
};

constexpr int max_classes = 1'000'000;

// TableSettings holds the keys of `format: csv`, and those of a manifest of pictures.
struct TableSettings {
  fs::path train;
  std::optional<fs::path> val;
  std::vector<std::string> targets, ignore, categorical, numeric;  // Column names.
  std::optional<std::string> id;
  std::string missing = "error";     // One of "error", "drop" and "fill".
  std::optional<char> decimal_mark;  // Empty if the mark is to be detected.
  std::optional<std::string> encoding;
  std::optional<bool> has_header;  // If empty, there is one, and a doubtful one is refused.
  std::optional<std::vector<std::string>> missing_values;
  std::optional<std::string> image_column, label_separator;
  std::optional<DateOrder> date_order;
};

// TokenSettings holds the keys that apply if the samples are tokens.
struct TokenSettings {
  std::vector<fs::path> train, val;  // The last part of a path may be a pattern.
  std::optional<int> context;        // Empty only for `format: host`.
  std::optional<int> end_token;      // It is -1 for `none`.
  std::optional<fs::path> tokenizer;
  std::optional<std::string> chat_format, system_prompt;  // These are empty for `auto`.
  std::optional<std::string> encoding;
};

// The augmentations that the CPU applies to a picture's bytes.
struct PixelAugmentation {
  float color_jitter = 0;
  bool trivial = false;

  explicit operator bool() const { return color_jitter > 0 || trivial; }
};

struct DataSettings {
  enum Format { idx, cifar, npy, csv, images, synthetic, host, tokens, text };
  enum Layout { unstated, nchw, nhwc, ncl, nlc };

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
  std::optional<std::string> split_by, split_order;  // Each is a column, or for arrays a file.
  std::optional<fs::path> masks;
  std::optional<Moments> normalize;  // Empty if the moments are to be measured from the data.
  bool normalize_targets = true;
  nn::Augmentation augment;
  PixelAugmentation pixel_augment;
  bool resized_crop = false;
  bool stream = false;  // Reads samples from the disk even if they would fit in memory.
  int skip_unreadable = 0;
  double max_left_out = 0.05;
  bool allow_overlap = false;
  std::optional<std::string> ignore_label;
  TableSettings table;
  ImageRule image;
  std::optional<TokenSettings> token;  // Set whenever the samples are tokens, whatever the format.
  std::vector<fs::path> pictures;      // The image files and folders that were given to `gputrain predict`.
  std::optional<bool> host_inputs_are_bytes;  // Whether data.type is uint8; empty if the key is absent.
  std::optional<HostData> host_arrays;        // The arrays that the calling program passed to `train`.

  bool is_signal() const { return layout == ncl || layout == nlc; }
};

// An Interval is a number of epochs or of steps.
struct Interval {
  std::int64_t count = 1;
  bool in_epochs = true;

  std::int64_t steps(std::int64_t steps_per_epoch) const {
    return in_epochs ? count * steps_per_epoch : count;
  }
};

struct OutputSettings {
  int log_every = 50;
  std::optional<Interval> checkpoint_interval;  // If empty, `checkpoint_seconds` applies.
  double checkpoint_seconds = 600;
  int keep = 2;  // The number of checkpoints to keep.
  bool save = true;
};

struct TrainSettings {
  int epochs = 10;
  std::optional<std::int64_t> max_steps;
  int batch_size = 256, accumulate = 1;

  bool fits_passes = false;  // True for `accumulate: auto`, which counts as 1 until fit_passes replaces it.
  bool recompute = false, shard_optimizer = false, sync_batch_norm = false;
  nn::DType exchange = nn::DType::f32;
  nn::Objective objective;  // What train.loss names.
  double label_smoothing = 0;
  bool balance_classes = false;                 // True for `class_weights: balanced`.
  std::map<std::string, double> class_weights;  // Keyed by a class's name or number.
  bool balance_positives = false;               // True for `pos_weight: balanced`.
  std::vector<double> pos_weight;               // One for each label, or one for all.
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

}  // namespace gputrain
