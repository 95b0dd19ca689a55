// A pack as it lies in registers after a load that may be skipped. The compiler would split a Pack of 16-bit
// values into halves right after such a load, which makes the thread wait for the load there.
#pragma once

#include <type_traits>

#include "nn/cuda/primitives/common.cuh"

namespace gputrain::nn::cuda {

template <class T, int V>
struct alignas(Pack<T, V>) PackedPairs {
  unsigned pairs[V / 2];

  __device__ float operator[](int i) const {
    const unsigned pair = pairs[i / 2];
    if constexpr (std::is_same_v<T, __half>)
      return __half2float(__ushort_as_half(i % 2 == 0 ? pair : pair >> 16));
    return __uint_as_float(i % 2 == 0 ? pair << 16 : pair & 0xffff0000);
  }
};

template <class T, int V>
using LoadedPack = std::conditional_t<sizeof(T) == 2 && V % 2 == 0, PackedPairs<T, V>, Pack<T, V>>;

template <class T, int V>
__device__ LoadedPack<T, V> load_pack(const Pack<T, V>* pack) {
  return *reinterpret_cast<const LoadedPack<T, V>*>(pack);
}

}  // namespace gputrain::nn::cuda
