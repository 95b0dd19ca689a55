// Divides the selected GPUs or CPU ranks into lanes, each of which trains one run at a time.
#pragma once

#include "runtime/devices/local_devices.hpp"

namespace gputrain {

struct Lane {
  LocalDevices local;
  int ranks_per_gpu = 1;
  std::optional<std::string> memory_limit;  // Its part of a GPU that several lanes share.
  int fewest_gpus = 0;                      // It takes no more runs once it has fewer.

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

// Selects and claims the devices, after any wait for them. Throws InputError or DeviceError.
Pool claim_pool(Settings settings, int ranks_per_run, const std::stop_token& stop,
                const std::function<void(const std::string&)>& on_note);

}  // namespace gputrain
