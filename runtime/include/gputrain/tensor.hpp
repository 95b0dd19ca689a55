// Tensor is a non-owning view of an array that belongs to the calling program.
#pragma once

#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace gputrain {

// Axes are ordered as in PyTorch: samples first, then either features, or channels, height and width. The
// last axis varies fastest.
using Shape = std::vector<std::int64_t>;

struct Tensor {
  enum Type { uint8, int32, int64, float32, float64 };
  enum Memory { host, device };

  // For device memory, `stream` is the cudaStream_t whose work must finish before gputrain touches `data`.
  template <class T>
  Tensor(T* data, Shape shape, Memory memory = host, void* stream = nullptr)
      : data(data),
        shape(std::move(shape)),
        type(type_of<std::remove_const_t<T>>()),
        memory(memory),
        stream(stream),
        is_writable(!std::is_const_v<T>) {}

  // Returns the number of elements.
  std::int64_t size() const;
  // Returns the elements. Throws InputError unless the tensor is float32 in host memory.
  std::span<const float> floats() const;

  const void* data;
  Shape shape;
  Type type;
  Memory memory;
  void* stream;
  bool is_writable;  // False if the tensor was made from a pointer to const.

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
