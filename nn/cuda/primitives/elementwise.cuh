// The kernel for ops in which each result depends only on the operands at the same index.
#pragma once

#include <utility>

#include "nn/cuda/primitives/common.cuh"

namespace gputrain::nn::cuda {

template <class From, int V, int Count>
struct ElementwiseInputs {
  const Pack<From, V>* tensors[Count];
};

template <class To, int V, class Formula, class Packs, int... Input>
__device__ Pack<To, V> apply_formula(const Formula& formula, Index first, const Packs& packs,
                                     std::integer_sequence<int, Input...> /*inputs*/) {
  Pack<To, V> result;
#pragma unroll
  for (int i = 0; i < V; ++i) result.values[i] = static_cast<To>(formula(first + i, packs[Input][i]...));
  return result;
}

template <class From, class To, int V, int Count, class Formula>
__global__ void elementwise(Index packs, Formula formula, ElementwiseInputs<From, V, Count> inputs,
                            Pack<To, V>* y) {
  await_earlier_kernels();
  const Index index = thread_index();
  if (index >= packs) return;
  Pack<From, V> loaded[Count];
#pragma unroll
  for (int input = 0; input < Count; ++input) loaded[input] = inputs.tensors[input][index];
  y[index] = apply_formula<To, V>(formula, index * V, loaded, std::make_integer_sequence<int, Count>());
}

// Sets y[i] to formula(i, inputs[i]...). `formula` is a __device__ lambda that takes an Index and a float for
// each input. All tensors have the same type and size.
template <class Formula, class... Inputs>
void launch_elementwise(const Context& ctx, const Formula& formula, const Tensor& y,
                        const Inputs&... inputs) {
  constexpr int count = sizeof...(Inputs);
  const Tensor tensors[] = {inputs...};
  dispatch_pack(y.type, y.size(), [&]<class T, int V>() {
    ElementwiseInputs<T, V, count> packs{};
    for (int i = 0; i < count; ++i) packs.tensors[i] = ctx.data<Pack<T, V>>(tensors[i]);
    launch(elementwise<T, T, V, count, Formula>, one_thread_each(y.size() / V), ctx, y.size() / V, formula,
           packs, y);
  });
}

}  // namespace gputrain::nn::cuda
