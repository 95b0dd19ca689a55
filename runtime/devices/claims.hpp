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

// Sets Gpu::claim for every GPU in the inventory.
void read_claims(Inventory& inventory);

// Claims the GPUs until the returned sockets are closed.
std::vector<FileDescriptor> take_claims(const std::vector<Gpu>& gpus, bool exclusive, const ClaimLock& lock);

}  // namespace gputrain
