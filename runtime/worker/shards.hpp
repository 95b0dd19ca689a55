// Lets rank 0 read the values that the other ranks keep, a block at a time and in any order.
#pragma once

#include "runtime/worker/replica.hpp"

namespace gputrain {

// All ranks call this between steps. On rank 0 it calls `read` with a view of the whole trainer, which only
// that thread may use. The other ranks send what rank 0 asks for until `read` returns.
void read_from_all_ranks(const Replica& replica, const std::function<void(const nn::Snapshot&)>& read);

}  // namespace gputrain
