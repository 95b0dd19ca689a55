// A view of the host program's numbers. It owns nothing.
#pragma once

#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace gputrain {

// As in PyTorch: samples first, then features, or channels, height and width. The last axis varies fastest.
using Shape = std::vector<std::int64_t>;

struct Tensor {
  enum Type { uint8, int32, int64, float32, float64 };
  enum Memory { host, device };

  // `stream` is the cudaStream_t whose work must end before device memory is touched.
  template <class T>
  Tensor(T* data, Shape shape, Memory memory = host, void* stream = nullptr)
      : data(data),
        shape(std::move(shape)),
        type(type_of<std::remove_const_t<T>>()),
        memory(memory),
        stream(stream),
        is_writable(!std::is_const_v<T>) {}

  std::int64_t size() const;
  // Throws InputError unless it is float32 in host memory.
  std::span<const float> floats() const;

  const void* data;
  Shape shape;
  Type type;
  Memory memory;
  void* stream;
  bool is_writable;

 private:
  template <class T>
  static constexpr Type type_of() {
    constexpr bool is_label = std::is_integral_v<T> && std::is_signed_v<T> && sizeof(T) >= 4;
    constexpr bool is_real = std::is_same_v<T, float> || std::is_same_v<T, double>;
    static_assert(is_label || is_real || std::is_same_v<T, std::uint8_t>, "see Tensor::Type for the types");
    if (is_label) return sizeof(T) == 4 ? int32 : int64;
    return sizeof(T) == 1 ? uint8 : sizeof(T) == 4 ? float32 : float64;
  }
};

}  // namespace gputrain
