#include "nn/core/half.hpp"

#include <Eigen/Core>

#include <algorithm>
#include <cmath>

namespace gputrain::nn {

void to_half(std::span<const float> values, DType type, std::vector<std::uint16_t>& bits) {
  using Eigen::numext::bit_cast;
  bits.resize(values.size());
  if (type == DType::bf16)
    std::ranges::transform(values, bits.begin(), [](float value) { return Bfloat16::of(value).bits; });
  else
    std::ranges::transform(values, bits.begin(),
                           [](float value) { return bit_cast<std::uint16_t>(Eigen::half(value)); });
}

void from_half(std::span<const std::uint16_t> bits, DType type, std::span<float> values) {
  using Eigen::numext::bit_cast;
  if (type == DType::bf16)
    std::ranges::transform(bits, values.begin(), [](std::uint16_t half) { return Bfloat16{half}.value(); });
  else
    std::ranges::transform(bits, values.begin(), [](std::uint16_t half) {
      return static_cast<float>(bit_cast<Eigen::half>(half));
    });
}

// Eigen's conversion has branches, which keep a loop over it from being vectorised.
Bfloat16 Bfloat16::of(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);
  return {static_cast<std::uint16_t>((std::isnan(value) ? bits | 0x400000 : rounded) >> 16)};
}

}  // namespace gputrain::nn
