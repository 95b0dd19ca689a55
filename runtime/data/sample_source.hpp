// A SampleSource reads any single sample of a data set, in the layout that the training step takes, wherever
// the samples are kept.
#pragma once

#include <cstring>

#include "runtime/data/dataset_types.hpp"

namespace gputrain {

// Validation samples are numbered after the training samples. Several threads may load samples at once.
// Loading throws InputError.
class SampleSource {
 public:
  virtual ~SampleSource() = default;

  // If `key` is given and the run uses random crops, the key chooses the image's crop. Otherwise an image
  // gets its centre crop.
  virtual void load_input(std::size_t sample, std::optional<nn::RandomKey> key, std::byte* to) const = 0;
  virtual void load_target(std::size_t sample, std::byte* to) const = 0;
};

// Reads a data set whose storage is `samples`. `data` and `memory` must outlive the reader.
class StoredSource : public SampleSource {
 public:
  StoredSource(const DataDescription& data, const SharedMemory& memory) : data_(data), memory_(memory) {}

  void load_input(std::size_t sample, std::optional<nn::RandomKey> /*key*/, std::byte* to) const override {
    copy(0, data_.input_bytes(), sample, to);
  }
  void load_target(std::size_t sample, std::byte* to) const override {
    copy(1, data_.target_bytes(), sample, to);
  }

 private:
  // `part` is 0 for the inputs and 1 for the targets.
  void copy(std::size_t part, std::size_t bytes, std::size_t sample, std::byte* to) const {
    const std::size_t train_samples = data_.layout.train_samples;
    const bool is_validation = sample >= train_samples;
    std::memcpy(to,
                memory_.data() + data_.offsets()[part + (is_validation ? 2 : 0)] +
                    (sample - (is_validation ? train_samples : 0)) * bytes,
                bytes);
  }

  const DataDescription& data_;
  const SharedMemory& memory_;
};

}  // namespace gputrain
