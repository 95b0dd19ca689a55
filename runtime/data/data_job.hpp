// What a kind of data is told in order to load a data set.
#pragma once

#include <gputrain/train.hpp>

#include <any>

#include "runtime/data/schema.hpp"
#include "runtime/yaml/config_keys.hpp"
#include "runtime/yaml/value.hpp"

namespace gputrain {

// The keys of `data` that a format takes beside the common ones. Each key is in exactly one list.
struct FormatKeys {
  Keys fixed;       // A resume must repeat these.
  Keys paths;       // These name files, which may lie elsewhere on another node or on a resume.
  Keys changeable;  // These do not affect the samples.
  Keys fitted;      // Their defaults depend on the data, so a resume takes them from the run.
  Keys models;      // These name a model, in a folder or on the Hub.

  Keys all() const {
    Keys keys;
    for (const Keys* list : {&fixed, &paths, &changeable, &fitted, &models})
      keys.insert(keys.end(), list->begin(), list->end());
    return keys;
  }
};

// The config's `data` section. Most fields have the name of their key.
struct DataSettings {
  std::string format;
  bool has_tokens = false;
  FormatKeys keys;
  std::optional<int> classes;
  std::optional<std::string> ignore_label;
  double val_fraction = 0.1, max_left_out = 0.05;
  std::uint64_t split_seed = 0;
  bool allow_overlap = false, normalize_targets = true;
  std::optional<Normalization> normalize;  // Empty if it is to be measured from the data.
  bool stream = false;                     // Reads samples from the disk even if they would fit in memory.
  int skip_unreadable = 0;

  // The kind sets these while it reads its own keys.
  std::any options;  // Only the kind knows this type.
  nn::Augmentation augment;
  // The value of data.samples: the number of synthetic samples, or of those that the calling program supplies
  // in an epoch.
  int samples = 0;
  bool is_multi_label = false;
  // True if the samples are decoded picture files. This allows resized_crop. Weights that have no
  // description, and a known first layer for RGB, are then taken to use ImageNet's normalisation.
  bool are_photos = false;

  std::optional<HostData> host_arrays;  // The arrays that the calling program passed to `train`.

  bool comes_from_host() const { return format == "host"; }
};

// The values of train.class_weights and train.pos_weight.
struct TargetWeights {
  bool balance_classes = false;                 // True for `class_weights: balanced`.
  std::map<std::string, double> class_weights;  // Keyed by a class's name or number.
  bool balance_positives = false;               // True for `pos_weight: balanced`.
  std::vector<double> pos_weight;               // One for each label, or one for all.
};

// DataUse says what the data is loaded for. Only `train` yields training samples.
enum class DataUse {
  train,                  // Yields training and validation samples.
  train_on_host_batches,  // Yields no samples, because the calling program supplies each batch.
  evaluate_held_out,      // Yields the samples that training would validate on.
  evaluate_all,           // Yields the validation set if the data has one, and otherwise every sample.
  predict                 // Yields every sample, without targets.
};

struct DataRequest {
  DataUse use = DataUse::train;
  // How the starting weights' data was prepared, if their file says. Evaluation and prediction need this.
  std::optional<Preprocessing> trained_with;
  std::string resumed_config;  // The config in the run's own checkpoint, if `trained_with` comes from there.
  std::string file_list;       // The list that the run stored, if it is resumed or evaluated and has one.
  bool may_lengthen_context = false;  // True if an evaluation is to fit the context to its examples.
  std::vector<fs::path> inputs;       // The files and folders that were given to `predict`.

  bool trains() const { return use == DataUse::train || use == DataUse::train_on_host_batches; }
  bool reads_samples_once() const { return use == DataUse::predict || use == DataUse::evaluate_all; }
  bool resumes() const { return !resumed_config.empty(); }
  // Returns whether the data is for a new model, even one that starts from trained weights.
  bool starts_a_run() const { return !resumes() && trains(); }
  DataRules rules() const {
    return starts_a_run() || !trained_with ? DataRules::current : trained_with->schema.rules;
  }
  DataSchema trained_schema() const { return trained_with ? trained_with->schema : DataSchema{}; }
};

// Everything that a kind needs. ConfigKeys provides `states` and `refuse`, which check and report config
// keys.
struct DataJob : DataRequest, ConfigKeys {
  DataSettings data;
  nn::TargetKind targets = nn::TargetKind::classes;
  TargetWeights target_weights;
  nn::Layer model;
  std::optional<fs::path> model_weights;
  int batch_size = 0;

  template <class Options>
  const Options& options() const {
    return std::any_cast<const Options&>(data.options);
  }
  bool is_regression() const { return targets == nn::TargetKind::values; }
};

}  // namespace gputrain
