// How the Ranks of a group find each other, and make sure that they are alike.
#pragma once

#include <gputrain/rank.hpp>

#include "runtime/base/properties.hpp"
#include "runtime/comm/group.hpp"
#include "runtime/devices/task_devices.hpp"

namespace gputrain {

// Rank 0's invitation travels by the host's broadcast. From then on the ranks use sockets of their own.
Group meet(const Peers& peers, double timeout_s);

// Throws InputError in every rank if one's facts are not rank 0's.
void check_alike(const Group& group, const Properties& own);

// Throws in every rank if the check does in one, so that the group stays in step.
void all_or_none(const Group& group, const std::function<void()>& check);

// After a collective, so that no rank gives up NCCL while another still needs what that has yet to send.
void await_all(const Group& group);

// Ranks that run on the same cores split them, as workers do.
int threads_for(const Group& group, const TaskDevices& own);

}  // namespace gputrain
