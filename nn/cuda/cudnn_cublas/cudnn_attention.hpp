// Attention in cuDNN, through cudnn-frontend.
#pragma once

#include <cudnn.h>

#include "nn/cuda/kernel.hpp"
#include "nn/graph/attention_ops.hpp"

namespace gputrain::nn::cuda {

// cuDNN takes documents as a bias on the scores, and dropout as a seed and an offset. These lie at the start
// of the workspace.
struct AttentionExtras {
  std::int64_t* seed_and_offset;
  void* bias;
};
// Launches the kernels that fill them in.
void prepare_attention(const Attention& op, const AttentionExtras& extras, const Context& ctx);

// The compiled graphs for one shape of attention.
struct AttentionPlan {
  std::size_t forward_workspace = 0, backward_workspace = 0;  // In bytes.
  std::function<void(const Attention&, std::byte* workspace, const Context&)> forward;
  std::function<void(const AttentionGrad&, std::byte* workspace, const Context&)> backward;
};

// Compiles the forward pass, and the backward pass too if `needs_backward`. Throws std::runtime_error with
// the reason if cuDNN cannot run them.
AttentionPlan plan_attention(cudnnHandle_t handle, const Attention& op, bool needs_backward,
                             bool is_deterministic);

}  // namespace gputrain::nn::cuda
