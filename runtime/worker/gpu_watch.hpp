// Looks at a GPU through NVML a few times a second, from a thread of its own.
#pragma once

#include <thread>

#include "runtime/comm/messages.hpp"
#include "runtime/devices/nvml.hpp"

namespace gputrain {

class GpuWatch {
 public:
  GpuWatch(const Nvml& nvml, std::string uuid);

  // Empty if the run was too short for a look, or NVML could not tell.
  std::optional<GpuConditions> stop();

 private:
  void look();

  const Nvml& nvml_;
  std::string uuid_;
  int looks_ = 0;
  GpuConditions sums_;
  std::jthread thread_;
};

}  // namespace gputrain
