// Samples a GPU's throttling, clock, PCIe link and processes through NVML, a few times a second on a
// background thread.
#pragma once

#include <thread>

#include "runtime/comm/messages.hpp"
#include "runtime/devices/nvml.hpp"

namespace gputrain {

class GpuMonitor {
 public:
  GpuMonitor(const Nvml& nvml, std::string uuid);

  // Stops sampling and returns the statistics, or nothing if no sample was taken.
  std::optional<GpuConditions> stop();

 private:
  void sample();

  const Nvml& nvml_;
  std::string uuid_;
  int sample_count_ = 0;
  GpuConditions sums_;  // Sums over the samples, except for `pcie`, which is a maximum.
  std::jthread thread_;
};

}  // namespace gputrain
