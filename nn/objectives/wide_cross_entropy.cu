// The cross-entropy over a vocabulary. A block reads one row of logits to find the softmax's denominator, and
// again to write the gradient, which may take the logits' place. They are never held in f32.
#include <cfloat>

#include "nn/cuda/primitives/common.cuh"

namespace gputrain::nn::cuda {
namespace {

template <class T>
struct WideLossArguments {
  const Pack<T, 8>* logits;
  Pack<T, 8>* dlogits;
  const int* labels;
  const float* row_mask;
  const OptimizerState* state;
  LossTotals* block_totals;
  Index rows;
  unsigned rows_per_sample;
  int packs, classes;  // In one row.
  float smoothing, factor;
};

// Combines the values of all threads of the block, and returns the result to each of them.
template <float (*reduce)(float, unsigned)>
__device__ float reduce_block(float value, float neutral) {
  __shared__ float of_warps[32];
  value = reduce(value, 32);
  __syncthreads();
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
  __syncthreads();
  return reduce(threadIdx.x % 32 < blockDim.x / 32 ? of_warps[threadIdx.x % 32] : neutral, 32);
}

// Calls visit(pack's index, logits) for this thread's packs of a row, with padding as the lowest float. The
// second reading goes backwards, and so starts with what is likeliest to be still in the cache.
template <bool Backwards, class T, class Visit>
__device__ void for_each_pack(const WideLossArguments<T>& in, Index row, Visit visit) {
  constexpr int depth = 8 / sizeof(T);
  const int span = depth * blockDim.x;
  const int rounds = ceil_div(in.packs, span);
  for (int round = 0; round < rounds; ++round) {
    const int first = (Backwards ? rounds - 1 - round : round) * span + threadIdx.x;
    LoadedPack<T, 8> loaded[depth];
#pragma unroll
    for (int i = 0; i < depth; ++i) {
      const int pack = first + i * blockDim.x;
      if (pack < in.packs) loaded[i] = load_pack(in.logits + row * in.packs + pack);
    }
#pragma unroll
    for (int i = 0; i < depth; ++i) {
      const int pack = first + i * blockDim.x;
      if (pack >= in.packs) break;
      auto logits = Pack<float, 8>::of([&](int j) { return loaded[i][j]; });
      if (8 * pack + 8 > in.classes)
        logits = Pack<float, 8>::of([&](int j) { return 8 * pack + j < in.classes ? logits[j] : -FLT_MAX; });
      visit(pack, logits);
    }
  }
}

template <class T>
__global__ __launch_bounds__(1024) void wide_loss(WideLossArguments<T> in) {
  await_earlier_kernels();
  const float scale = in.factor * in.state->loss_scale;
  const float spread = in.smoothing / in.classes;
  LossTotals totals{};
  for (Index row = blockIdx.x; row < in.rows; row += gridDim.x) {
    const int label = in.row_mask[row / in.rows_per_sample] != 0 ? in.labels[row] : ignored_label;
    if (label == ignored_label) {
      for (int pack = threadIdx.x; in.dlogits != nullptr && pack < in.packs; pack += blockDim.x)
        in.dlogits[row * in.packs + pack] = {};
      continue;
    }
    const auto of_label = static_cast<float>(in.logits[row * in.packs + label / 8].values[label % 8]);
    float own_largest = -1e30F, exp_sum = 0, logit_sum = 0;
    for_each_pack<false>(in, row, [&](int /*pack*/, const Pack<float, 8>& logits) {
      const float before = own_largest;
#pragma unroll
      for (int j = 0; j < 8; ++j) own_largest = fmaxf(own_largest, logits[j]);
      exp_sum *= fast_exp(before - own_largest);
#pragma unroll
      for (int j = 0; j < 8; ++j) exp_sum += fast_exp(logits[j] - own_largest);
      if (in.smoothing == 0) return;
#pragma unroll
      for (int j = 0; j < 8; ++j) logit_sum += logits[j] == -FLT_MAX ? 0 : logits[j];
    });
    const float largest = reduce_block<max_lanes>(own_largest, -FLT_MAX);
    const float log_sum =
        largest + logf(reduce_block<sum_lanes>(exp_sum * fast_exp(own_largest - largest), 0));
    if (in.smoothing != 0) logit_sum = reduce_block<sum_lanes>(logit_sum, 0);
    totals = {totals.loss + log_sum - (1 - in.smoothing) * of_label - spread * logit_sum, totals.weight + 1};
    if (in.dlogits == nullptr) continue;

    for_each_pack<true>(in, row, [&](int pack, const Pack<float, 8>& logits) {
      auto gradient = Pack<float, 8>::of([&](int j) { return fast_exp(logits[j] - log_sum) - spread; });
      if (pack == label / 8 || 8 * pack + 8 > in.classes) {
        gradient = Pack<float, 8>::of([&](int j) {
          return 8 * pack + j >= in.classes ? 0
                                            : gradient[j] - (8 * pack + j == label ? 1 - in.smoothing : 0);
        });
      }
      in.dlogits[row * in.packs + pack] = Pack<T, 8>::of([&](int j) { return gradient[j] * scale; });
    });
  }
  if (threadIdx.x == 0) in.block_totals[blockIdx.x] = {totals.loss * in.factor, totals.weight * in.factor};
}

void launch_wide_loss(const WideLoss& wide, const Context& ctx) {
  const Loss& op = wide.loss;
  const Shape& shape = op.output.shape;
  dispatch_type(op.output.type, [&]<class T>() {
    launch(wide_loss<T>,
           {static_cast<unsigned>(op.totals.shape.w), static_cast<unsigned>(wide.threads), false}, ctx.stream,
           WideLossArguments<T>{ctx.data<Pack<T, 8>>(op.output), ctx.data<Pack<T, 8>>(op.doutput),
                                ctx.data<int>(op.targets), ctx.data(op.row_mask),
                                ctx.data<OptimizerState>(op.state), ctx.data<LossTotals>(op.totals),
                                static_cast<Index>(shape.pixels()), static_cast<unsigned>(shape.h * shape.w),
                                shape.c / 8, op.classes(), op.smoothing, op.factor});
  });
}

const Registration wide_loss_kernels([] { register_kernel(launch_wide_loss); });

}  // namespace
}  // namespace gputrain::nn::cuda
