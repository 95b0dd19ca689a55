#include "runtime/worker/gpu_watch.hpp"

#include <algorithm>
#include <condition_variable>

namespace gputrain {

GpuWatch::GpuWatch(const Nvml& nvml, std::string uuid) : nvml_(nvml), uuid_(std::move(uuid)) {
  thread_ = std::jthread([this](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any sleeper;
    while (
        !sleeper.wait_for(lock, stop, std::chrono::milliseconds(300), [&] { return stop.stop_requested(); }))
      look();
  });
}

std::optional<GpuConditions> GpuWatch::stop() {
  thread_ = {};
  if (looks_ == 0) return std::nullopt;
  return GpuConditions{sums_.mean_processes / looks_, sums_.part_slowed_by_heat / looks_,
                       sums_.part_slowed_by_power / looks_, sums_.mean_clock_mhz / looks_, sums_.pcie};
}

void GpuWatch::look() {
  const std::optional<Gpu> gpu = nvml_.find(uuid_);
  if (!gpu) return;
  const Throttling throttling = nvml_.throttling(uuid_).value_or(Throttling{});
  ++looks_;
  const auto active = gpu->processes.size() > 1 ? nvml_.active_processes(uuid_) : std::nullopt;
  for (const GpuProcess& process : gpu->processes) {
    if (!process.graphics && (!active || active->contains(process.pid))) ++sums_.mean_processes;
  }
  sums_.part_slowed_by_heat += throttling.heat ? 1 : 0;
  sums_.part_slowed_by_power += throttling.power ? 1 : 0;
  sums_.mean_clock_mhz += throttling.clock_mhz;
  sums_.pcie = {std::max(sums_.pcie.generation, gpu->pcie.generation),
                std::max(sums_.pcie.width, gpu->pcie.width)};
}

}  // namespace gputrain
