// Divides the selected GPUs or CPU ranks into lanes, each of which trains one run at a time.
#pragma once

#include "runtime/devices/placement.hpp"

namespace gputrain {

struct Lane {
  TaskDevices devices;
  int ranks_per_gpu = 1;
  std::optional<std::string> memory_limit;  // Its part of a GPU that several lanes share.
  std::vector<FileDescriptor> claims;

  // Returns the config with this lane's devices in place of the pool's.
  Config place(Config config) const;
};

struct Pool {
  std::vector<Lane> lanes;
  std::vector<std::string> notes;
};

// Selects and claims the devices. Throws InputError or DeviceError.
Pool claim_pool(Settings settings, int ranks_per_run);

}  // namespace gputrain
