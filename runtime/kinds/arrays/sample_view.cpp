#include "runtime/kinds/arrays/sample_view.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

namespace gputrain {

SampleView::SampleView(const Array& array, bool channels_last, const IgnoredTargets& ignored)
    : array_(array), ignored_(ignored), sample_stride_(array.strides().front()), offsets_{0} {
  std::vector<std::size_t> axes(array.dimensions.size() - 1);
  std::iota(axes.begin(), axes.end(), 1);
  if (axes.size() == 3 && !channels_last) axes = {2, 3, 1};
  const std::vector<std::int64_t> strides = array.strides();
  for (const std::size_t axis : axes) {
    std::vector<std::int64_t> expanded;
    for (const std::int64_t offset : offsets_) {
      for (std::int64_t i = 0; i < array.dimensions[axis]; ++i)
        expanded.push_back(offset + i * strides[axis]);
    }
    offsets_ = std::move(expanded);
  }
  is_contiguous_ = !array.fortran_order && std::ranges::is_sorted(offsets_);
  const auto side = [&](std::size_t i) {
    return i < axes.size() ? static_cast<int>(array.dimensions[axes[i]]) : 1;
  };
  shape_ = axes.size() == 2 || axes.size() == 3 ? nn::Shape{1, side(0), side(1), side(2)}
                                                : nn::vector_shape(static_cast<int>(offsets_.size()));
}

// Returns a pointer to a sample's bytes. A sample of a mapped file is read into `buffer` with pread, because
// touching the mapping would add the file's pages to this process's resident memory.
const std::uint8_t* SampleView::read_sample(int sample, std::vector<std::uint8_t>& buffer) const {
  const std::int64_t start = sample * sample_stride_ * array_.type.bytes;
  if (!array_.mapped || array_.fortran_order) return array_.data() + start;
  buffer.resize(offsets_.size() * array_.type.bytes);
  const MappedFile& file = *array_.mapped;
  if (pread(file.memory.descriptor(), buffer.data(), buffer.size(),
            static_cast<off_t>(file.header_bytes) + start) != std::ssize(buffer)) {
    array_.check_unchanged();
    throw InputError(fmt::format("cannot read sample {} of {}\ncheck its disk", sample, array_.name));
  }
  return buffer.data();
}

void SampleView::copy(std::span<const int> samples, nn::DType type, std::byte* to) const {
  if (type == nn::DType::f32) return copy_as(samples, reinterpret_cast<float*>(to));
  if (type == nn::DType::i32) return copy_as(samples, reinterpret_cast<int*>(to));
  std::vector<std::uint8_t> buffer;
  for (const int sample : samples) {
    const std::uint8_t* from = read_sample(sample, buffer);
    if (is_contiguous_) {
      std::memcpy(to, from, offsets_.size());
    } else {
      std::ranges::transform(offsets_, to, [&](std::int64_t offset) { return std::byte{from[offset]}; });
    }
    to += offsets_.size();
  }
}

template <class T>
void SampleView::copy_as(std::span<const int> samples, T* to) const {
  constexpr T in_place_of_ignored =
      std::is_integral_v<T> ? nn::ignored_label : std::numeric_limits<T>::quiet_NaN();
  const ElementType type = array_.type;
  const bool is_native_float =
      type.kind == ElementType::floating && type.bytes == sizeof(float) && !type.big_endian;
  std::vector<std::uint8_t> buffer;
  for (const int sample : samples) {
    const std::uint8_t* from = read_sample(sample, buffer);
    for (std::int64_t element = 0; element < std::ssize(offsets_); ++element) {
      float native = 0;
      if (is_native_float) std::memcpy(&native, from + offsets_[element] * type.bytes, sizeof native);
      const double value = is_native_float ? native : type.decode(from + offsets_[element] * type.bytes);
      if (!(std::abs(value) <= std::numeric_limits<T>::max())) {
        throw InputError(
            fmt::format("{}: sample {} holds {}, which is not a finite 32-bit number\nreplace the value, or "
                        "remove the sample",
                        array_.name, sample, value));
      }
      *to++ = ignored_.contains(value) ? in_place_of_ignored : static_cast<T>(value);
    }
  }
}

}  // namespace gputrain
