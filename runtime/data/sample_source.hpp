// A SampleSource reads any single sample of a data set, in the layout that the training step takes, wherever
// the samples are kept.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>

#include "runtime/data/dataset.hpp"

namespace gputrain {

// Validation samples are numbered after the training samples. Several threads may load samples at once.
// Loading throws InputError.
class SampleSource {
 public:
  virtual ~SampleSource() = default;

  // Training passes a `key`, from which a source draws its random changes, such as the crop of a picture.
  virtual void load_input(std::size_t sample, std::optional<nn::RandomKey> key, std::byte* to) const = 0;
  virtual void load_target(std::size_t sample, std::optional<nn::RandomKey> key, std::byte* to) const = 0;
};

// These turn the error about an unreadable sample into the note that it is skipped, and into the error that
// ends a run.
inline std::string note_of_skip(const DataDescription& data, const std::string& error) {
  return "skipping a " + data.sample_noun + ": " + error.substr(0, error.rfind('\n'));
}
inline std::string with_advice_to_skip(const std::string& error) {
  return error + "; or raise data.skip_unreadable, to go on without it";
}

// Writes a target that the loss and the figures pass over.
inline void fill_with_ignored(const nn::DataLayout& layout, std::byte* target) {
  if (layout.target_type == nn::DType::i32)
    std::fill_n(reinterpret_cast<int*>(target), layout.target.size(), nn::ignored_label);
  else
    std::fill_n(reinterpret_cast<float*>(target), layout.target.size(), NAN);
}

// Reads a data set whose storage is `samples`. `data` and `memory` must outlive the reader.
class StoredSource : public SampleSource {
 public:
  StoredSource(const DataDescription& data, const SharedMemory& memory) : data_(data), memory_(memory) {}

  void load_input(std::size_t sample, std::optional<nn::RandomKey> /*key*/, std::byte* to) const override {
    std::memcpy(to, memory_.data() + data_.input_offset(sample), data_.input_bytes());
  }
  void load_target(std::size_t sample, std::optional<nn::RandomKey> /*key*/, std::byte* to) const override {
    std::memcpy(to, memory_.data() + data_.target_offset(sample), data_.target_bytes());
  }

 private:
  const DataDescription& data_;
  const SharedMemory& memory_;
};

}  // namespace gputrain
