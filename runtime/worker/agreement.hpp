// Compares what the ranks have learnt, so that a faulty GPU's values are never saved.
#pragma once

#include "runtime/worker/replica.hpp"

namespace gputrain {

struct RanksDisagree : TransientError {
  RanksDisagree(std::int64_t step, std::vector<int> outvoted);

  std::vector<int> outvoted;  // It is empty if no majority agrees.
};

// All ranks must call this between the same steps. Rank 0 throws RanksDisagree unless they have the same
// weights, and with `with_optimizer` the same state of the optimizer too, as far as they all hold it. Returns
// the checksum of the weights, or "" for a single rank.
std::string check_ranks_agree(const Replica& replica, bool with_optimizer);

}  // namespace gputrain
