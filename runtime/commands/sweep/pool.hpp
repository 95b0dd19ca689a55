// Divides the selected GPUs or CPU ranks into lanes, each of which trains one run at a time.
#pragma once

#include "runtime/devices/local_devices.hpp"

namespace gputrain {

struct Lane {
  LocalDevices local;
  int ranks_per_gpu = 1;
  std::optional<std::string> memory_limit;  // Its part of a GPU that several lanes share.
  int fewest_gpus = 0;                      // It takes no more runs once it has fewer.
  bool has_crashed = false;  // True once a run has crashed here, although the GPUs then passed their trial.

  // Returns the config with this lane's devices in place of the pool's.
  Config place(Config config) const;

  std::vector<std::string> uuids() const;
  bool is_lost() const { return std::ssize(uuids()) < fewest_gpus; }
  // Calls replace_failed. A lane whose driver no longer answers is lost.
  void check_gpus(const std::optional<Recheck>& recheck);
  // Returns why the lane must not start a run now, as far as the last check has shown.
  std::optional<std::string> why_busy(const DeviceSettings& settings) const;
};

struct Pool {
  std::vector<Lane> lanes;
  std::vector<std::string> notes;
};

// The lanes share the claims of `local`. Throws InputError.
Pool divide_into_lanes(const LocalDevices& local, const Settings& settings, int ranks_per_run);

}  // namespace gputrain
