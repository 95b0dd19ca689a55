// The training and validation samples, checked, split and laid out for the step.
#pragma once

#include <array>

#include "nn/step/trainer.hpp"
#include "runtime/config/settings.hpp"
#include "runtime/data/shared_memory.hpp"

namespace gputrain {

// All that a worker needs beside the samples themselves.
struct DataDescription {
  nn::DataLayout layout;
  Moments input_moments;  // per channel, of the inputs with bytes scaled to 0..1
  Moments target_moments;
  std::vector<float> class_weights;  // empty if there are none

  // Of the training inputs, training targets, validation inputs and validation targets, and then the end.
  std::array<std::size_t, 5> offsets() const;
  nn::TrainingData view(const SharedMemory& samples) const;
};

struct Dataset {
  DataDescription description;
  SharedMemory samples;
  std::vector<std::string> notes;

  // What tells it from another data set: counts, shapes and checksums.
  Facts facts() const;
};

// How the data of a model's earlier training was scaled.
struct Scaling {
  Moments inputs, targets;
  bool inputs_are_bytes = false;
};

// `trained_with` is that of the starting weights, if they state one. Throws InputError.
Dataset load_dataset(const Settings& settings, const std::optional<Scaling>& trained_with);

}  // namespace gputrain
