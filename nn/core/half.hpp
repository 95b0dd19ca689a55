// Conversion to the 16-bit floating-point types, on the host.
#pragma once

#include <span>
#include <vector>

#include "nn/core/tensor.hpp"

namespace gputrain::nn {

// Returns the bits of each value in `type`, which is bf16 or f16. It rounds to nearest even, as a GPU does.
std::vector<std::uint16_t> to_half(std::span<const float> values, DType type);

}  // namespace gputrain::nn
