// How the Ranks of a group find each other, and make sure that they are alike.
#pragma once

#include <gputrain/rank.hpp>

#include "runtime/comm/group.hpp"
#include "runtime/devices/task_devices.hpp"
#include "runtime/support/facts.hpp"

namespace gputrain {

// Rank 0's invitation travels by the host's broadcast. From then on the ranks use sockets of their own.
Group meet(const Peers& peers, double timeout_s);

// Throws InputError in every rank if one's facts are not rank 0's.
void check_alike(const Group& group, const Facts& own);

// Ranks that run on the same cores split them, as workers do.
int threads_for(const Group& group, const TaskDevices& own);

}  // namespace gputrain
