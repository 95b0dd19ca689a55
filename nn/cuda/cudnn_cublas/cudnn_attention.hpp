// Attention in cuDNN, through cudnn-frontend.
#pragma once

#include <cudnn.h>

#include "nn/cuda/kernel.hpp"
#include "nn/graph/attention_ops.hpp"

namespace gputrain::nn::cuda {

// cuDNN takes each document as a sequence of its own in a ragged batch. This has room for `capacity` of them,
// of which the unused ones are empty, and holds the documents of as many whole samples as fit.
struct RaggedBatch {
  enum Offsets { in_qkv, in_y, in_log_sums, kinds };

  std::byte* memory;
  int capacity;

  // Each list has one entry more than there are documents, and starts at a multiple of 16 bytes.
  GPUTRAIN_PORTABLE std::size_t list_bytes() const { return sizeof(std::int64_t) * (capacity / 2 * 2 + 2); }
  std::size_t bytes() const { return (kinds + 1) * list_bytes(); }
  GPUTRAIN_PORTABLE std::int64_t* offsets(int kind) const {
    return reinterpret_cast<std::int64_t*>(memory + kind * list_bytes());
  }
  GPUTRAIN_PORTABLE int* lengths() const { return reinterpret_cast<int*>(offsets(kinds)); }
  GPUTRAIN_PORTABLE int* samples_taken() const { return lengths() + capacity; }
};
void launch_find_documents(const Attention& op, const RaggedBatch& batch, const Context& ctx);

void launch_dropout_seed(const Attention& op, std::int64_t* seed_and_offset, const Context& ctx);

// The compiled graph of the forward or the backward pass. The forward pass reads only AttentionGrad::forward.
struct AttentionKernel {
  std::size_t workspace_bytes = 0;
  std::function<void(const AttentionGrad&, const RaggedBatch&, std::byte* workspace, const Context&)> launch;
};

struct AttentionPlan {
  AttentionKernel forward, backward;
};

// Compiles the forward pass, and the backward pass too if `needs_backward`. Throws std::runtime_error with
// the reason if cuDNN cannot run them.
AttentionPlan plan_attention(cudnnHandle_t handle, const Attention& op, bool needs_backward,
                             bool is_deterministic);

}  // namespace gputrain::nn::cuda
