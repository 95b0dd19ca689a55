// A SampleView reads an array's samples in NHWC order, whatever the order of the array's axes.
#pragma once

#include <span>

#include "runtime/data/dataset.hpp"
#include "runtime/formats/array.hpp"

namespace gputrain {

class SampleView {
 public:
  // The array's first axis counts the samples. One further axis is features, two are height and width, and
  // three are an image whose channels come first or last. A sample with more axes is flattened. `array` must
  // outlive the view.
  SampleView(const Array& array, bool channels_last, const IgnoredTargets& ignored = {});

  const Array& array() const { return array_; }
  const nn::Shape& shape() const { return shape_; }
  double at(std::int64_t sample, std::int64_t element) const {
    return array_.at(sample * sample_stride_ + offsets_[element]);
  }

  bool is_ignored(double value) const { return ignored_.contains(value); }

  // Converts the given samples to `type`, and writes them consecutively. Throws InputError for a value that
  // is not finite or does not fit the type.
  void copy(std::span<const int> samples, nn::DType type, std::byte* to) const;

 private:
  const std::uint8_t* read_sample(int sample, std::vector<std::uint8_t>& buffer) const;
  template <class T>
  void copy_as(std::span<const int> samples, T* to) const;

  const Array& array_;
  IgnoredTargets ignored_;
  nn::Shape shape_;
  std::int64_t sample_stride_;
  bool is_contiguous_ = false;         // True if a sample's elements are already stored in NHWC order.
  std::vector<std::int64_t> offsets_;  // For each element in NHWC order, its index within a stored sample.
};

}  // namespace gputrain
