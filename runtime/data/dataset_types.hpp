// Declares the types that describe a loaded data set. The readers fill them in, and dataset.hpp is the entry
// point above the readers.
#pragma once

#include <array>
#include <functional>

#include "nn/step/trainer.hpp"
#include "runtime/config/settings.hpp"
#include "runtime/os/shared_memory.hpp"

namespace gputrain {

// The targets that are left out of the loss and of every figure. Loading turns such a class label into
// nn::ignored_label, and such a target of bce into NaN.
struct IgnoredTargets {
  bool are_class_labels = false;  // If so, -100 is always ignored, as in PyTorch.
  std::optional<double> stated;   // The value of data.ignore_label.

  bool contains(double target) const { return target == stated || (are_class_labels && target == -100); }
};

// A curve needs every sample's probability of every class, which bounds their number.
inline bool has_roc_curves(const nn::DataLayout& layout) {
  return !layout.output.is_spatial() && layout.output.c <= 100;
}

// A DataDescription is everything that a worker needs in order to use the data set's shared memory.
struct DataDescription {
  // Storage says what the shared memory holds.
  enum Storage {
    samples,        // The samples themselves, ready for the training step.
    table_rows,     // The same, but with a category's number in place of its one-hot inputs.
    token_files,    // A Catalog of files of tokens.
    array_files,    // A Catalog of rows in IDX or .npy files.
    image_files,    // A Catalog of labels and image paths.
    decoded_images  // A Catalog of labels and decoded, uncropped images.
  };

  nn::DataLayout layout;
  Moments input_moments;  // Per channel, after uint8 inputs are scaled to 0..1.
  Moments target_moments;
  std::vector<float> class_weights;  // Empty if the classes are not weighted.
  Encoding encoding;
  Storage storage = samples;
  bool crops_at_random = false;  // True if training images get a random resized crop.
  PixelAugmentation pixel_augment;

  nn::TargetKind targets = nn::TargetKind::classes;
  IgnoredTargets ignored;

  int skips_allowed = 0;  // How many further images may turn out to be unreadable.

  // Returns whether samples are read from the user's files during the run, which can fail.
  bool reads_files() const {
    return storage == token_files || storage == array_files || storage == image_files;
  }
  // Decides whether a rank keeps all samples on its device or streams them. `room_mib` is the GPU memory that
  // the rank may use, and is empty on the CPU.
  nn::DataMode mode_for(std::optional<std::int64_t> room_mib) const;
  // input_bytes and target_bytes are the sizes of one sample.
  std::size_t input_bytes() const { return layout.input.size() * size_of(layout.input_type); }
  std::size_t target_bytes() const { return layout.target.size() * size_of(layout.target_type); }
  // Returns the byte offsets of the four parts of `samples` storage, and then its total size. The parts are
  // the training inputs, training targets, validation inputs and validation targets.
  std::array<std::size_t, 5> offsets() const;
  // These return the offsets of one sample in that storage. Validation samples are numbered after the others.
  std::size_t input_offset(std::size_t sample) const;
  std::size_t target_offset(std::size_t sample) const;
  // Returns the data as the trainer takes it. The sample pointers are null unless the storage is `samples`.
  nn::TrainingData view(const SharedMemory& memory) const;
  // Returns only the normalisation and the class weights.
  nn::TrainingData without_samples() const;
};

// The start of a text, which the report lets the model continue, and how the data goes on.
struct SamplePrompt {
  static constexpr std::size_t count = 3;

  std::vector<int> tokens, expected;
};

struct Dataset {
  DataDescription description;
  SharedMemory samples;            // The samples or a Catalog, as description.storage says.
  std::vector<std::string> notes;  // Remarks for the user.
  Properties properties;  // The counts, shapes and checksums that identify the data; see data_properties.hpp.
  // `name_of` returns a validation sample's name for reports: its file, ID, row or index.
  std::function<std::string(int)> name_of;
  std::string file_list;  // For images, the text that a run stores; see file_list.hpp.
  std::vector<SamplePrompt> prompts;
  std::vector<std::shared_ptr<const void>> temporary_files;  // These own files that the workers read.
  bool has_given_validation = false;  // False if the validation set was split off the training data.
};

// Scaling records how the data was normalised and encoded when a model was trained.
struct Scaling {
  Moments inputs, targets;
  bool inputs_are_bytes = false;
  Encoding encoding;
  bool has_scaled_targets = false;         // True if the targets were normalised, as a regression's are.
  std::optional<nn::Shape> input, output;  // Empty for weights that gputrain did not write.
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
  // The preprocessing of the starting weights, if their file records it. Evaluation and prediction require
  // it.
  std::optional<Scaling> trained_with;
  std::string resumed_config;  // The config in the run's own checkpoint, if `trained_with` comes from there.
  std::string file_list;       // The list that the run stored, if it is resumed or evaluated and has one.
  bool may_lengthen_context = false;  // True if an evaluation is to fit the context to its examples.

  bool resumes() const { return !resumed_config.empty(); }
  // Returns whether the data is for a new model, even one that starts from trained weights.
  bool starts_a_run() const {
    return !resumes() && (use == DataUse::train || use == DataUse::train_on_host_batches);
  }
  DataRules rules() const {
    return starts_a_run() || !trained_with ? DataRules::current : trained_with->encoding.rules;
  }
  Encoding trained_encoding() const { return trained_with ? trained_with->encoding : Encoding{}; }
};

// A RawDataset is what a reader returns to load_dataset. Its moments are the measured ones, which the config
// or the starting weights may still override.
struct RawDataset {
  Dataset dataset;
  std::vector<double> class_totals;  // The number of training samples in each class.
};

}  // namespace gputrain
