// NVML's view of the GPUs: nvidia-smi's numbers, and what is happening on each card. It ignores the mask.
#pragma once

#include <gputrain/devices.hpp>

#include <set>

#include "runtime/os/shared_library.hpp"

namespace gputrain {

struct Throttling {
  bool power = false, heat = false;
  int clock_mhz = 0;
};

class Nvml {
 public:
  Nvml();
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml();

  // Fills in the driver, the GPUs and the NVLinks; or else a note.
  Inventory inventory() const;

  // All are empty where NVML does not know.
  std::optional<Gpu> find(const std::string& uuid) const;
  std::optional<Throttling> throttling(const std::string& uuid) const;
  // Those that ran kernels in the last half second, and did not merely hold a context.
  std::optional<std::set<std::int64_t>> active_processes(const std::string& uuid) const;

 private:
  using Device = void*;

  Device handle_of(const std::string& uuid) const;
  Gpu describe(Device device) const;
  std::vector<GpuProcess> processes(Device device, const char* query, bool graphics) const;
  std::vector<std::pair<int, int>> nvlinks(const std::vector<Device>& devices) const;
  std::optional<int> number(const char* query, Device device) const;
  std::string error_text(int status) const;

  SharedLibrary library_{"libnvidia-ml.so.1"};
  int status_;
};

}  // namespace gputrain
