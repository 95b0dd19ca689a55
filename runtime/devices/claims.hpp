// Advisory locks, called claims, that keep gputrain runs off each other's GPUs. A claim is an abstract Unix
// socket named after the GPU's UUID, so every user in the network namespace sees it, and the kernel releases
// it however its process ends.
#pragma once

#include <gputrain/devices.hpp>

#include "runtime/base/posix.hpp"

namespace gputrain {

// A machine-wide mutex that makes reading the claims and taking new ones a single step.
class ClaimLock {
 public:
  ClaimLock();

 private:
  FileDescriptor socket_;
};

// A Ticket is the moment at which a run first asked for GPUs, on a clock that all processes share.
using Ticket = std::int64_t;
Ticket take_ticket();

// Sets `claim` and `claimants` for every GPU in the inventory. Runs that wait with a later ticket are left
// out.
void read_claims(Inventory& inventory, Ticket own = take_ticket());

// A claim lasts until it is destroyed.
struct GpuClaim {
  GpuClaim(const std::string& uuid, bool exclusive, Ticket ticket, const ClaimLock& lock);

  FileDescriptor claim, holder;
};

// Keeps runs with a later ticket from choosing the GPU, until the returned socket is closed.
FileDescriptor join_queue(const std::string& uuid, Ticket ticket);

}  // namespace gputrain
