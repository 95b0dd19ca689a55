// Conversion to and from the 16-bit floating-point types, on the host.
#pragma once

#include <bit>
#include <span>
#include <vector>

#include "nn/core/tensor.hpp"

namespace gputrain::nn {

// Sets `bits` to those of each value in `type`, which is bf16 or f16. It rounds to nearest even, as a GPU
// does.
void to_half(std::span<const float> values, DType type, std::vector<std::uint16_t>& bits);
void from_half(std::span<const std::uint16_t> bits, DType type, std::span<float> values);

// A bf16 number, as CPU ranks exchange their gradients.
struct Bfloat16 {
  std::uint16_t bits = 0;

  static Bfloat16 of(float value);
  float value() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
  Bfloat16 operator+(Bfloat16 other) const { return of(value() + other.value()); }
};

}  // namespace gputrain::nn
