// Allocates the host's memory for offloaded frozen weights, of which the ranks of a node keep one copy.
#pragma once

#include "runtime/comm/group.hpp"

namespace gputrain {

// All ranks of the group must call the result together, for the same number of bytes.
nn::OffloadAllocator offload_allocator(const Group& group, int threads, std::atomic<std::int64_t>& progress);

}  // namespace gputrain
