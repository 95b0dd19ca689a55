// Declares the types that describe a loaded data set. The readers fill them in, and dataset.hpp is the entry
// point above the readers.
#pragma once

#include <array>
#include <functional>

#include "nn/step/trainer.hpp"
#include "runtime/config/settings.hpp"
#include "runtime/os/shared_memory.hpp"

namespace gputrain {

// All that a worker needs beside the shared memory.
struct DataDescription {
  // What that memory holds: samples ready for the step, or a Catalog.
  enum Storage { samples, array_files, image_files, decoded_images };

  nn::DataLayout layout;
  Moments input_moments;  // per channel, of the inputs with bytes scaled to 0..1
  Moments target_moments;
  std::vector<float> class_weights;  // empty if there are none
  Encoding encoding;
  Storage storage = samples;
  bool crops_at_random = false;

  std::size_t input_bytes() const { return layout.input.size() * size_of(layout.input_type); }
  std::size_t target_bytes() const { return layout.target.size() * size_of(layout.target_type); }
  // Of stored samples: the training inputs, training targets, validation inputs and validation targets, and
  // then the end.
  std::array<std::size_t, 5> offsets() const;
  nn::TrainingData view(const SharedMemory& memory) const;
  nn::TrainingData without_samples() const;
};

struct Dataset {
  DataDescription description;
  SharedMemory samples;
  std::vector<std::string> notes;
  Properties properties;  // what tells it from another data set: counts, shapes and checksums
  std::function<std::string(int)> name_of;  // a validation sample: its file, id, row or index

  // For a rank with that much of a GPU, or on the CPU.
  nn::DataMode data_mode_for(std::optional<std::int64_t> room_mib) const;
};

// How the data of a model's earlier training was scaled and encoded.
struct Scaling {
  Moments inputs, targets;
  bool inputs_are_bytes = false;
  Encoding encoding;
  bool has_scaled_targets = false;  // as a regression does
};

// The second yields no samples, and the last three only validation samples: those that training would hold
// out, or all, or all without targets.
enum class DataUse { train, train_on_host_batches, evaluate_held_out, evaluate_all, predict };

// What the readers of each kind of data give. The moments are as measured.
struct RawDataset {
  Dataset dataset;
  std::vector<double> class_totals;
};

}  // namespace gputrain
