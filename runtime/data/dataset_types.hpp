// Declares the types that describe a loaded data set. The readers fill them in, and dataset.hpp is the entry
// point above the readers.
#pragma once

#include <array>
#include <functional>

#include "nn/step/trainer.hpp"
#include "runtime/config/settings.hpp"
#include "runtime/os/shared_memory.hpp"

namespace gputrain {

// A DataDescription is everything that a worker needs in order to use the data set's shared memory.
struct DataDescription {
  // Storage says what the shared memory holds.
  enum Storage {
    samples,        // The samples themselves, ready for the training step.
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

  // input_bytes and target_bytes are the sizes of one sample.
  std::size_t input_bytes() const { return layout.input.size() * size_of(layout.input_type); }
  std::size_t target_bytes() const { return layout.target.size() * size_of(layout.target_type); }
  // Returns the byte offsets of the four parts of `samples` storage, and then its total size. The parts are
  // the training inputs, training targets, validation inputs and validation targets.
  std::array<std::size_t, 5> offsets() const;
  // Returns the data as the trainer takes it. The sample pointers are null unless the storage is `samples`.
  nn::TrainingData view(const SharedMemory& memory) const;
  // Returns only the normalisation and the class weights.
  nn::TrainingData without_samples() const;
};

struct Dataset {
  DataDescription description;
  SharedMemory samples;            // The samples or a Catalog, as description.storage says.
  std::vector<std::string> notes;  // Remarks for the user.
  Properties properties;  // The counts, shapes and checksums that identify the data; see data_properties.hpp.
  // `name_of` returns a validation sample's name for reports: its file, ID, row or index.
  std::function<std::string(int)> name_of;

  // Decides whether a rank keeps all samples on its device or streams them. `room_mib` is the GPU memory that
  // the rank may use, and is empty on the CPU.
  nn::DataMode data_mode_for(std::optional<std::int64_t> room_mib) const;
};

// Scaling records how the data was normalised and encoded when a model was trained.
struct Scaling {
  Moments inputs, targets;
  bool inputs_are_bytes = false;
  Encoding encoding;
  bool has_scaled_targets = false;  // True if the targets were normalised, as a regression's are.
};

// DataUse says what the data is loaded for. Only `train` yields training samples.
enum class DataUse {
  train,                  // Yields training and validation samples.
  train_on_host_batches,  // Yields no samples, because the calling program supplies each batch.
  evaluate_held_out,      // Yields the samples that training would validate on.
  evaluate_all,           // Yields the validation set if the data has one, and otherwise every sample.
  predict                 // Yields every sample, without targets.
};

// A RawDataset is what a reader returns to load_dataset. Its moments are the measured ones, which the config
// or the starting weights may still override.
struct RawDataset {
  Dataset dataset;
  std::vector<double> class_totals;  // The number of training samples in each class.
};

}  // namespace gputrain
