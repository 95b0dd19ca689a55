// Gives attention the fastest kernels that the card and its cuDNN have for it.
#pragma once

#include "nn/cuda/backend/lowered_op.hpp"

namespace gputrain::nn::cuda {

// Lowers the attention ops of one program, which must come in order.
class AttentionLowering {
 public:
  AttentionLowering(Graph& graph, const Program& program, const CudaOptions& options, Libraries& libraries);

  // `op` is an Attention or an AttentionGrad.
  LoweredOp lower(const Op& op);

 private:
  bool uses_mma(const Attention& op) const;
  const std::optional<AttentionPlan>& plan_for(const Attention& op);

  Graph& graph_;
  const CudaOptions& options_;
  Libraries& libraries_;
  bool needs_backward_;
  std::map<const AttentionPlan*, Tensor> ragged_batches_;  // The layers that share a plan share one.
};

}  // namespace gputrain::nn::cuda
