// One launch per op that has a kernel of our own.
#pragma once

#include <cuda_runtime_api.h>

#include "nn/cuda/fused_ops.hpp"
#include "nn/graph/arena.hpp"
#include "nn/graph/backend.hpp"

namespace gputrain::nn::cuda {

struct Context : Addresses {
  cudaStream_t stream = nullptr;
};

// norm.cu
void launch(const ChannelMoments& op, const Context& at);
void launch(const FinishNorm& op, const Context& at);
void launch(const ScaleShift& op, const Context& at);
void launch(const ScaleShiftPool& op, const Context& at);

// norm_gradient.cu
void launch(const GradientSums& op, const Context& at);
void launch(const FinishNormGrad& op, const Context& at);
void launch(const NormInputGrad& op, const Context& at);
void launch(const PooledInputGrad& op, const Context& at);
void launch(const ColumnSums& op, const Context& at);

// elementwise.cu
void launch(const Activate& op, const Context& at);
void launch(const ActivateGrad& op, const Context& at);
void launch(const Add& op, const Context& at);
void launch(const Dropout& op, const Context& at);
void launch(const Clear& op, const Context& at);
void launch(const Convert& op, const Context& at);
void widen(const void* values, DType type, float* result, std::int64_t count, cudaStream_t stream);

// host.cu
inline void launch(const Pause& /*op*/, const Context& /*at*/) {}
void launch(const GiveOutput& op, const Context& at);
void launch(const TakeGradient& op, const Context& at);

// rearrange.cu
void launch(const Concat& op, const Context& at);
void launch(const TakeChannels& op, const Context& at);
void launch(const Transpose& op, const Context& at);
void launch(const Unfold& op, const Context& at);
void launch(const Fold& op, const Context& at);

// pooling.cu
void launch(const MaxPool& op, const Context& at);
void launch(const MaxPoolGrad& op, const Context& at);
void launch(const WindowGather& op, const Context& at);
void launch(const WindowScatter& op, const Context& at);

// batch.cu
void launch(const LoadBatch& op, const Context& at);
void launch(const AdvanceRows& op, const Context& at);

// loss.cu
void launch(const BlockLoss& op, const Context& at);
void launch(const Tally& op, const Context& at);

// update.cu
void launch(const StartExchange& op, const Context& at);
void launch(const AllReduce& op, const Context& at, Collective& collective);
void launch(const SumSquares& op, const Context& at);
void launch(const BeginUpdate& op, const Context& at);
void launch(const Update& op, const Context& at);

}  // namespace gputrain::nn::cuda
