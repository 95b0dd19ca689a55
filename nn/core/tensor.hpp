// A tensor is a typed NHWC view of one of a graph's buffers. It owns nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "nn/core/portable.hpp"

namespace gputrain::nn {

// The last two are the floating-point types of 8 bits, with that many bits of exponent and of mantissa.
enum class DType : std::uint8_t { u8, i32, f32, f64, bf16, f16, e4m3, e5m2 };

constexpr std::size_t size_of(DType type) {
  switch (type) {
    case DType::u8:
    case DType::e4m3:
    case DType::e5m2:
      return 1;
    case DType::bf16:
    case DType::f16:
      return 2;
    case DType::i32:
    case DType::f32:
      return 4;
    case DType::f64:
      break;
  }
  return 8;
}

template <class T>
GPUTRAIN_PORTABLE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

// The length of each axis, in the order that PyTorch, NumPy and files use.
using Dims = std::vector<std::int64_t>;

// Samples (also called rows), height, width and channels. In a weight's shape, n counts the output channels,
// and h, w and c span the input. A sequence has a height of 1, and its positions along the width. Sizes and
// offsets have 64 bits; a single axis has 32.
struct Shape {
  int n = 1, h = 1, w = 1, c = 1;

  GPUTRAIN_PORTABLE std::int64_t pixels() const { return std::int64_t{n} * h * w; }
  GPUTRAIN_PORTABLE std::int64_t sample_size() const { return std::int64_t{h} * w * c; }
  GPUTRAIN_PORTABLE std::int64_t size() const { return pixels() * c; }
  bool is_spatial() const { return h > 1 || w > 1; }
  Shape with_rows(int rows) const { return {rows, h, w, c}; }
  Shape with_channels(int channels) const { return {n, h, w, channels}; }
  // One sample as PyTorch sees it: [channels, height, width], or [features].
  Dims sample_dims() const { return is_spatial() ? Dims{c, h, w} : Dims{c}; }
  // Returns the shape that has each sample as one vector, in the order in which it lies in memory.
  Shape flattened() const { return {n, 1, 1, static_cast<int>(sample_size())}; }
  bool operator==(const Shape&) const = default;
};

inline Shape vector_shape(int length) { return {1, 1, 1, length}; }

// Returns text such as "[3, 32, 32]". Every message writes shapes this way.
inline std::string format_dims(const Dims& dims) {
  std::string text;
  for (const std::int64_t length : dims) text += (text.empty() ? "" : ", ") + std::to_string(length);
  return "[" + text + "]";
}

inline std::string format_sample(const Shape& shape) { return format_dims(shape.sample_dims()); }

// A default-constructed tensor stands for an operand that is absent.
struct Tensor {
  int buffer = -1;          // Index into Graph::buffers.
  std::int64_t offset = 0;  // In elements.
  Shape shape;
  DType type = DType::f32;

  explicit operator bool() const { return buffer >= 0; }
  std::int64_t size() const { return shape.size(); }
  std::size_t bytes() const { return size() * size_of(type); }
  std::size_t byte_offset() const { return offset * size_of(type); }
  Tensor reshaped(const Shape& other) const { return {buffer, offset, other, type}; }
  Tensor slice(std::int64_t first, const Shape& part) const { return {buffer, offset + first, part, type}; }
  bool contains(const Tensor& part) const {
    return part.buffer == buffer && part.byte_offset() >= byte_offset() &&
           part.byte_offset() + part.bytes() <= byte_offset() + bytes();
  }
  bool operator==(const Tensor&) const = default;
};

using Location = std::pair<int, std::int64_t>;  // A tensor's buffer and offset.
inline Location location_of(const Tensor& tensor) { return {tensor.buffer, tensor.offset}; }

}  // namespace gputrain::nn
