// Reads an array as samples in NHWC order, whatever order its file has.
#pragma once

#include <span>

#include "nn/core/tensor.hpp"
#include "runtime/formats/array.hpp"

namespace gputrain {

class SampleView {
 public:
  // One axis after the first is features, two are height and width, and three have channels first or last.
  // With more, a sample is flattened.
  SampleView(const Array& array, bool channels_last);

  const Array& array() const { return array_; }
  const nn::Shape& shape() const { return shape_; }
  double at(std::int64_t sample, std::int64_t element) const {
    return array_.at(sample * sample_stride_ + offsets_[element]);
  }

  // Writes the given samples one after the other. Throws InputError for a value that is not finite.
  void copy(std::span<const int> samples, nn::DType type, std::byte* to) const;

 private:
  const std::uint8_t* bytes_of(int sample, std::vector<std::uint8_t>& buffer) const;
  template <class T>
  void copy_as(std::span<const int> samples, T* to) const;

  const Array& array_;
  nn::Shape shape_;
  std::int64_t sample_stride_;
  bool is_contiguous_ = false;
  std::vector<std::int64_t> offsets_;  // of each element, within a sample
};

}  // namespace gputrain
