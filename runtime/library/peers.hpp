// Connects the Rank objects of a group, each in its own process, and checks that they agree.
#pragma once

#include <gputrain/rank.hpp>

#include "runtime/base/properties.hpp"
#include "runtime/comm/group.hpp"
#include "runtime/devices/select.hpp"

namespace gputrain {

// Connects the ranks. The host program's broadcast callback carries only rank 0's RendezvousInfo; after that,
// the ranks use their own sockets.
Group meet(const Peers& peers, double timeout_s);

// Throws InputError in every rank if any rank's properties differ from rank 0's.
void check_alike(const Group& group, const Properties& own);

// Runs `check` in every rank. If it throws InputError in any rank, all ranks throw, so that none enters a
// collective alone.
void all_or_none(const Group& group, const std::function<void()>& check);

// Blocks until every rank has called it. Call it after a collective, so that no rank destroys its NCCL
// communicator while a peer still needs its data.
void await_all(const Group& group);

// Returns this rank's number of threads. Ranks that run on the same cores divide them equally, as workers do.
int threads_for(const Group& group, const TaskDevices& own);

}  // namespace gputrain
