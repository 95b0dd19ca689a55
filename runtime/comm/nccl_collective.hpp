// Sums gradients over GPU ranks with NCCL.
#pragma once

#include <memory>

#include "nn/graph/backend.hpp"
#include "runtime/comm/group.hpp"

namespace gputrain {

// Creates the NCCL communicator. Every rank must call this at the same point, with its GPU current.
std::unique_ptr<nn::Collective> make_nccl_collective(const Group& group);

}  // namespace gputrain
