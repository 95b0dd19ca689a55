// Placement on this machine: the pure functions, fed with the inventory and the claims of the moment.
#pragma once

#include "runtime/devices/assign.hpp"
#include "runtime/support/posix.hpp"

namespace gputrain {

struct Placement {
  Selection selection;
  Plan plan;
  std::vector<FileDescriptor> claims;
};

// Its GPUs stay claimed for as long as the result lives.
Placement place_and_claim(const Settings& settings);

// "bf16", "fp16", "tf32" or "fp32". Throws DeviceError if a GPU cannot compute in it.
std::string choose_precision(const TrainSettings& train, const Plan& plan);

}  // namespace gputrain
