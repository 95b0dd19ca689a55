// Gives every op the kernel that runs it: one of cuDNN's or cuBLASLt's for a product or for attention, and
// otherwise one from the table of kernels.
#pragma once

#include "nn/cuda/backend/lowered_op.hpp"

namespace gputrain::nn::cuda {

// Returns an entry for each op of `program`, which it first fuses further where the libraries allow it. It
// adds workspaces to `graph`. `libraries` must outlive the result.
std::vector<LoweredOp> lower(Graph& graph, Program& program, const CudaOptions& options, Libraries& libraries,
                             Tuner& tuner);

}  // namespace gputrain::nn::cuda
