// Gives any one sample of a data set, laid out for the step, wherever it is kept.
#pragma once

#include <cstring>

#include "runtime/data/dataset_types.hpp"

namespace gputrain {

// Validation samples are numbered after the training samples. Any thread may call it. Throws InputError.
class SampleSource {
 public:
  virtual ~SampleSource() = default;

  // With a key, an image gets its random crop, if the run has those.
  virtual void load_input(std::size_t sample, std::optional<nn::RandomKey> key, std::byte* to) const = 0;
  virtual void load_target(std::size_t sample, std::byte* to) const = 0;
};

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
  void copy(std::size_t part, std::size_t bytes, std::size_t sample, std::byte* to) const {
    const std::size_t in_training = data_.layout.train_samples;
    const bool is_validation = sample >= in_training;
    std::memcpy(to,
                memory_.data() + data_.offsets()[part + (is_validation ? 2 : 0)] +
                    (sample - (is_validation ? in_training : 0)) * bytes,
                bytes);
  }

  const DataDescription& data_;
  const SharedMemory& memory_;
};

}  // namespace gputrain
