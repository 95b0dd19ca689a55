#include "runtime/data/sample_view.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

namespace gputrain {

SampleView::SampleView(const Array& array, bool channels_last)
    : array_(array), sample_stride_(array.strides().front()), offsets_{0} {
  std::vector<std::size_t> axes(array.dimensions.size() - 1);
  std::iota(axes.begin(), axes.end(), 1);
  if (axes.size() == 3 && !channels_last) axes = {2, 3, 1};
  const std::vector<std::int64_t> strides = array.strides();
  for (const std::size_t axis : axes) {
    std::vector<std::int64_t> finer;
    for (const std::int64_t offset : offsets_) {
      for (std::int64_t i = 0; i < array.dimensions[axis]; ++i) finer.push_back(offset + i * strides[axis]);
    }
    offsets_ = std::move(finer);
  }
  const auto side = [&](std::size_t i) {
    return i < axes.size() ? static_cast<int>(array.dimensions[axes[i]]) : 1;
  };
  shape_ = axes.size() == 2 || axes.size() == 3 ? nn::Shape{1, side(0), side(1), side(2)}
                                                : nn::vector_shape(std::ssize(offsets_));
}

void SampleView::copy(std::span<const int> samples, nn::DType type, std::byte* to) const {
  if (type == nn::DType::f32) return copy_as(samples, reinterpret_cast<float*>(to));
  if (type == nn::DType::i32) return copy_as(samples, reinterpret_cast<int*>(to));
  const bool is_contiguous = !array_.fortran_order && std::ranges::is_sorted(offsets_);
  for (const int sample : samples) {
    const std::uint8_t* from = array_.bytes.data() + sample * sample_stride_;
    if (is_contiguous) {
      std::memcpy(to, from, offsets_.size());
    } else {
      std::ranges::transform(offsets_, to, [&](std::int64_t offset) { return std::byte{from[offset]}; });
    }
    to += offsets_.size();
  }
}

template <class T>
void SampleView::copy_as(std::span<const int> samples, T* to) const {
  for (const int sample : samples) {
    for (std::int64_t element = 0; element < std::ssize(offsets_); ++element) {
      const double value = at(sample, element);
      if (!(std::abs(value) <= std::numeric_limits<T>::max())) {
        throw InputError(
            fmt::format("{}: sample {} holds {}, which is not a finite 32-bit number\nreplace the value, or "
                        "remove the sample",
                        array_.name, sample, value));
      }
      *to++ = static_cast<T>(value);
    }
  }
}

}  // namespace gputrain
