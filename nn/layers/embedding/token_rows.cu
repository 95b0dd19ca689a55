// The CUDA kernels of an adapter's rows for tokens.
#include "nn/cuda/primitives/common.cuh"
#include "nn/graph/token_row_ops.hpp"

namespace gputrain::nn::cuda {
namespace {

__global__ void split_tokens(Index count, const __grid_constant__ TokenList list, const int* tokens,
                             int* listed, int* others) {
  await_earlier_kernels();
  const Index i = thread_index();
  if (i >= count) return;
  const int index = listed[i] = list.index_of(tokens[i]);
  others[i] = index < 0 ? tokens[i] : -1;
}

template <class T>
__global__ void set_logits(Index count, int vocabulary, const __grid_constant__ TokenList list,
                           const T* listed, T* logits) {
  await_earlier_kernels();
  const Index i = thread_index();
  if (i < count) logits[list.place_in_logits(static_cast<std::int64_t>(i), vocabulary)] = listed[i];
}

template <class T>
__global__ void set_logits_grad(Index count, int vocabulary, const __grid_constant__ TokenList list,
                                T* dlisted, T* dlogits) {
  await_earlier_kernels();
  const Index i = thread_index();
  if (i >= count) return;
  T& gradient = dlogits[list.place_in_logits(static_cast<std::int64_t>(i), vocabulary)];
  dlisted[i] = gradient;
  gradient = static_cast<T>(0.0F);
}

void launch_split_tokens(const SplitTokens& op, const Context& ctx) {
  launch(split_tokens, one_thread_each(op.tokens.size()), ctx, op.tokens.size(), op.list, op.tokens,
         op.listed, op.others);
}

void launch_set_logits(const SetLogits& op, const Context& ctx) {
  dispatch_type(op.logits.type, [&]<class T>() {
    launch(set_logits<T>, one_thread_each(op.listed.size()), ctx, op.listed.size(), op.logits.shape.c,
           op.list, op.listed, op.logits);
  });
}

void launch_set_logits_grad(const SetLogitsGrad& op, const Context& ctx) {
  dispatch_type(op.dlogits.type, [&]<class T>() {
    launch(set_logits_grad<T>, one_thread_each(op.dlisted.size()), ctx, op.dlisted.size(), op.dlogits.shape.c,
           op.list, op.dlisted, op.dlogits);
  });
}

const Registration token_rows_kernels([] {
  register_kernels(launch_split_tokens, launch_set_logits, launch_set_logits_grad);
});

}  // namespace
}  // namespace gputrain::nn::cuda
