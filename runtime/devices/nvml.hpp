// A wrapper of NVML, loaded at run time. NVML gives nvidia-smi's numbering and each GPU's current use, and it
// ignores CUDA_VISIBLE_DEVICES.
#pragma once

#include <gputrain/devices.hpp>

#include <set>

#include "runtime/devices/nvml_abi.hpp"
#include "runtime/os/shared_library.hpp"

namespace gputrain {

// Whether a GPU's clock is being lowered by its power cap or its temperature, and the current SM clock.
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

  // Returns the driver version, the GPUs and the NVLinks. If NVML is unavailable, the result has only a note
  // that says why.
  Inventory inventory() const;

  // These queries return nothing if NVML cannot answer them.
  std::optional<Gpu> find(const std::string& uuid) const;
  std::optional<Throttling> throttling(const std::string& uuid) const;
  // Returns the ids of the processes that ran kernels in the last half second, as opposed to only holding a
  // context.
  std::optional<std::set<std::int64_t>> active_processes(const std::string& uuid) const;

 private:
  using Device = nvml_abi::Device;

  Device find_handle(const std::string& uuid) const;
  Gpu query_gpu(Device device) const;
  std::vector<GpuProcess> processes(Device device, const char* query, bool graphics) const;
  std::vector<std::pair<int, int>> nvlinks(const std::vector<Device>& devices) const;
  std::optional<int> query_int(const char* query, Device device) const;
  std::string error_text(int status) const;

  SharedLibrary library_{"libnvidia-ml.so.1"};
  int status_;
};

}  // namespace gputrain
