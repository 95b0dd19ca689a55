// Each channel's mean and deviation, over samples that come a few at a time.
#pragma once

#include <cmath>

#include "nn/core/tensor.hpp"
#include "runtime/config/settings_types.hpp"

namespace gputrain {

inline double unit_of(nn::DType type) { return type == nn::DType::u8 ? 1.0 / 255 : 1; }

class MomentSums {
 public:
  MomentSums(int channels, nn::DType type) : type_(type), sums_(channels), squares_(channels) {}

  void add(const std::byte* stored, std::int64_t pixels) {
    if (type_ == nn::DType::u8) add_as<std::int64_t>(reinterpret_cast<const std::uint8_t*>(stored), pixels);
    if (type_ == nn::DType::f32) add_as<double>(reinterpret_cast<const float*>(stored), pixels);
  }

  // With bytes scaled to 0..1. A channel that does not vary gets a deviation of 1.
  Moments moments() const {
    Moments moments;
    for (std::size_t c = 0; c < origin_.size(); ++c) {
      const double offset = sums_[c] / pixels_;
      const double variance = squares_[c] / pixels_ - offset * offset;
      moments.mean.push_back((origin_[c] + offset) * unit_of(type_));
      moments.std.push_back(variance > 1e-60 ? std::sqrt(variance) * unit_of(type_) : 1);
    }
    return moments;
  }

 private:
  // From the first pixel, to avoid cancellation. In runs, so that few channels still sum in registers.
  template <class Sum, class T>
  void add_as(const T* values, std::int64_t pixels) {
    const std::int64_t channels = std::ssize(sums_);
    if (origin_.empty()) origin_.assign(values, values + channels);
    constexpr std::int64_t run = 256;
    for (std::int64_t first = 0; first < pixels; first += run) {
      for (std::int64_t c = 0; c < channels; ++c) {
        const auto origin = static_cast<Sum>(origin_[c]);
        Sum sum = 0;
        Sum square = 0;
        for (std::int64_t pixel = first; pixel < std::min(pixels, first + run); ++pixel) {
          const Sum offset = static_cast<Sum>(values[pixel * channels + c]) - origin;
          sum += offset;
          square += offset * offset;
        }
        sums_[c] += static_cast<double>(sum);
        squares_[c] += static_cast<double>(square);
      }
    }
    pixels_ += static_cast<double>(pixels);
  }

  nn::DType type_;
  std::vector<double> origin_, sums_, squares_;
  double pixels_ = 0;
};

}  // namespace gputrain
