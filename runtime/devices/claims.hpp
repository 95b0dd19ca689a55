// Claims that keep runs off each other's GPUs. Each is an abstract Unix socket named after a UUID: all users
// of one network namespace see it, and it ends with its process, however that ends.
#pragma once

#include <gputrain/devices.hpp>

#include "runtime/base/posix.hpp"

namespace gputrain {

// While it lives, no other run is between reading claims and taking its own.
class ClaimLock {
 public:
  ClaimLock();

 private:
  FileDescriptor socket_;
};

void read_claims(Inventory& inventory);

// The claims last as long as the result.
std::vector<FileDescriptor> take_claims(const std::vector<Gpu>& gpus, bool exclusive, const ClaimLock& lock);

}  // namespace gputrain
