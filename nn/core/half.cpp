#include "nn/core/half.hpp"

#include <Eigen/Core>

#include <algorithm>

namespace gputrain::nn {

std::vector<std::uint16_t> to_half(std::span<const float> values, DType type) {
  using Eigen::numext::bit_cast;
  std::vector<std::uint16_t> bits(values.size());
  if (type == DType::bf16)
    std::ranges::transform(values, bits.begin(), [](float value) { return Bfloat16::of(value).bits; });
  else
    std::ranges::transform(values, bits.begin(),
                           [](float value) { return bit_cast<std::uint16_t>(Eigen::half(value)); });
  return bits;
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

Bfloat16 Bfloat16::of(float value) {
  return {Eigen::numext::bit_cast<std::uint16_t>(Eigen::bfloat16(value))};
}

}  // namespace gputrain::nn
