#include "nn/core/half.hpp"

#include <Eigen/Core>

#include <algorithm>

namespace gputrain::nn {

std::vector<std::uint16_t> to_half(std::span<const float> values, DType type) {
  using Eigen::numext::bit_cast;
  std::vector<std::uint16_t> bits(values.size());
  std::ranges::transform(values, bits.begin(), [type](float value) {
    return type == DType::bf16 ? bit_cast<std::uint16_t>(Eigen::bfloat16(value))
                               : bit_cast<std::uint16_t>(Eigen::half(value));
  });
  return bits;
}

Bfloat16 Bfloat16::of(float value) {
  return {Eigen::numext::bit_cast<std::uint16_t>(Eigen::bfloat16(value))};
}

}  // namespace gputrain::nn
