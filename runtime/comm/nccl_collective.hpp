// Sums gradients over GPU ranks with NCCL.
#pragma once

#include <memory>

#include "nn/graph/backend.hpp"
#include "runtime/comm/group.hpp"

namespace gputrain {

// All ranks call it together, each with its GPU current.
std::unique_ptr<nn::Collective> make_nccl_collective(const Group& group);

}  // namespace gputrain
