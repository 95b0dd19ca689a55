// ChannelSums computes each channel's mean and standard deviation over samples that arrive in chunks.
#pragma once

#include <cmath>
#include <tuple>

#include "nn/core/tensor.hpp"
#include "runtime/data/schema.hpp"

namespace gputrain {

// Returns the factor that scales a stored value before normalisation: uint8 data is scaled to 0..1.
inline double value_scale(nn::DType type) { return type == nn::DType::u8 ? 1.0 / 255 : 1; }

class ChannelSums {
 public:
  ChannelSums(int channels, nn::DType type) : type_(type), sums_(channels), squares_(channels) {}

  void set_origin_to_zero() { origin_.assign(sums_.size(), 0); }

  // Adds pixels whose channels are interleaved. Class labels (int32) are ignored.
  void add(const std::byte* stored, std::int64_t pixels) {
    if (type_ == nn::DType::u8) add_as<std::int64_t>(reinterpret_cast<const std::uint8_t*>(stored), pixels);
    if (type_ == nn::DType::f32) add_as<double>(reinterpret_cast<const float*>(stored), pixels);
  }

  // Returns the means and deviations, with uint8 data scaled to 0..1. A channel that does not vary gets a
  // deviation of 1.
  Normalization normalization() const {
    Normalization normalization;
    for (std::size_t c = 0; c < origin_.size(); ++c) {
      const double offset = sums_[c] / pixels_;
      const double variance = squares_[c] / pixels_ - offset * offset;
      normalization.mean.push_back((origin_[c] + offset) * value_scale(type_));
      normalization.std.push_back(variance > 1e-60 ? std::sqrt(variance) * value_scale(type_) : 1);
      // A step scales and shifts by f32 numbers. Far from zero, their rounding is a visible offset, so the
      // mean and the deviation that undo it have to be rounded alike.
      double &mean = normalization.mean.back(), &deviation = normalization.std.back();
      if (type_ != nn::DType::f32 || std::abs(mean) < 1024 * deviation) continue;
      const double scale = static_cast<float>(1 / deviation);
      std::tie(mean, deviation) = std::pair(static_cast<float>(mean / deviation) / scale, 1 / scale);
    }
    return normalization;
  }

 private:
  // Sums each value's difference from the first pixel, which avoids cancellation in the variance. The pixels
  // are taken in blocks, one channel at a time, so that the sums stay in registers even with few channels.
  template <class Sum, class T>
  void add_as(const T* values, std::int64_t pixels) {
    const std::int64_t channels = std::ssize(sums_);
    if (origin_.empty()) origin_.assign(values, values + channels);
    constexpr std::int64_t block = 256;
    for (std::int64_t first = 0; first < pixels; first += block) {
      for (std::int64_t c = 0; c < channels; ++c) {
        const auto origin = static_cast<Sum>(origin_[c]);
        Sum sum = 0;
        Sum square = 0;
        for (std::int64_t pixel = first; pixel < std::min(pixels, first + block); ++pixel) {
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
  std::vector<double> origin_, sums_, squares_;  // Per channel; `origin_` is the first pixel.
  double pixels_ = 0;
};

}  // namespace gputrain
