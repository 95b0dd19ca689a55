// Samples a GPU through NVML during training, so that the run's diagnosis can name throttling or sharing.
#include "runtime/worker/gpu_monitor.hpp"

#include <algorithm>
#include <condition_variable>

namespace gputrain {

GpuMonitor::GpuMonitor(const Nvml& nvml, std::string uuid) : nvml_(nvml), uuid_(std::move(uuid)) {
  thread_ = std::jthread([this](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any sleeper;
    while (
        !sleeper.wait_for(lock, stop, std::chrono::milliseconds(300), [&] { return stop.stop_requested(); }))
      sample();
  });
}

std::optional<GpuConditions> GpuMonitor::stop() {
  thread_ = {};
  if (sample_count_ == 0) return std::nullopt;
  return GpuConditions{sums_.mean_processes / sample_count_, sums_.part_slowed_by_heat / sample_count_,
                       sums_.part_slowed_by_power / sample_count_, sums_.mean_clock_mhz / sample_count_,
                       sums_.pcie};
}

void GpuMonitor::sample() {
  const std::optional<Gpu> gpu = nvml_.find(uuid_);
  if (!gpu) return;
  const Throttling throttling = nvml_.throttling(uuid_).value_or(Throttling{});
  ++sample_count_;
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
