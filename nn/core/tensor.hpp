// A tensor: a typed NHWC view of one of a graph's buffers. It owns nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "nn/core/portable.hpp"

namespace gputrain::nn {

enum class DType : std::uint8_t { u8, i32, f32, f64, bf16, f16 };

constexpr std::size_t size_of(DType type) {
  switch (type) {
    case DType::u8:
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

// Weights use it too: n is the output channel, and h, w and c span the input.
struct Shape {
  int n = 1, h = 1, w = 1, c = 1;

  GPUTRAIN_PORTABLE std::int64_t pixels() const { return std::int64_t{n} * h * w; }
  GPUTRAIN_PORTABLE std::int64_t sample_size() const { return std::int64_t{h} * w * c; }
  GPUTRAIN_PORTABLE std::int64_t size() const { return pixels() * c; }
  bool is_spatial() const { return h > 1 || w > 1; }
  Shape with_rows(int rows) const { return {rows, h, w, c}; }
  Shape with_channels(int channels) const { return {n, h, w, channels}; }
  bool operator==(const Shape&) const = default;
};

inline Shape vector_shape(std::int64_t length) { return {1, 1, 1, static_cast<int>(length)}; }

// A default-constructed tensor stands for an operand that is absent.
struct Tensor {
  int buffer = -1;
  std::int64_t offset = 0;  // in elements
  Shape shape;
  DType type = DType::f32;

  explicit operator bool() const { return buffer >= 0; }
  std::int64_t size() const { return shape.size(); }
  std::size_t bytes() const { return size() * size_of(type); }
  std::size_t byte_offset() const { return offset * size_of(type); }
  Tensor reshaped(const Shape& other) const { return {buffer, offset, other, type}; }
  Tensor slice(std::int64_t first, const Shape& part) const { return {buffer, offset + first, part, type}; }
  bool operator==(const Tensor&) const = default;
};

// What an op touches: all that liveness and stream ordering need to know about it.
struct Access {
  std::vector<Tensor> reads, writes;
};

}  // namespace gputrain::nn
