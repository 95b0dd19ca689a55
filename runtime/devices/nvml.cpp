#include "runtime/devices/nvml.hpp"

#include <algorithm>
#include <chrono>
#include <span>

#include "runtime/base/files.hpp"
#include "runtime/devices/gpu_names.hpp"
#include "runtime/devices/usability.hpp"

namespace gputrain {
namespace {

constexpr std::int64_t max_desktop_process_mib = 1024;

// Calls an NVML function that fills a text buffer, and returns the text, or "" on failure.
template <class... Args>
std::string query_text(const SharedLibrary& library, const char* query, Args... args) {
  std::array<char, 256> text{};
  return library.call(query, args..., text.data(), static_cast<unsigned>(text.size() - 1)) == 0 ? text.data()
                                                                                                : "";
}

}  // namespace

Nvml::Nvml() : status_(library_.call("nvmlInit_v2")) {}

Nvml::~Nvml() {
  if (status_ == 0) library_.call("nvmlShutdown");
}

Inventory Nvml::inventory() const {
  Inventory inventory;
  unsigned count = 0;
  if (const int status = status_ != 0 ? status_ : library_.call("nvmlDeviceGetCount_v2", &count);
      status != 0) {
    inventory.notes.push_back(library_ ? "NVML did not start: " + error_text(status)
                                       : "NVML was not found (libnvidia-ml.so.1)");
    return inventory;
  }
  inventory.driver = query_text(library_, "nvmlSystemGetDriverVersion");
  std::vector<Device> devices(count);
  for (unsigned index = 0; index < count; ++index) {
    const int status = library_.call("nvmlDeviceGetHandleByIndex_v2", index, &devices[index]);
    if (status != 0) devices[index] = nullptr;
    inventory.gpus.push_back(status == 0 ? query_gpu(devices[index]) : Gpu{.error = error_text(status)});
    inventory.gpus.back().index = static_cast<int>(index);
  }
  inventory.nvlink = nvlinks(devices);
  return inventory;
}

Nvml::Device Nvml::find_handle(const std::string& uuid) const {
  Device device = nullptr;
  return status_ == 0 && library_.call("nvmlDeviceGetHandleByUUID", uuid.c_str(), &device) == 0 ? device
                                                                                                : nullptr;
}

std::optional<Gpu> Nvml::find(const std::string& uuid) const {
  Device device = find_handle(uuid);
  return device != nullptr ? std::optional(query_gpu(device)) : std::nullopt;
}

std::optional<std::set<std::int64_t>> Nvml::active_processes(const std::string& uuid) const {
  using namespace std::chrono_literals;
  Device device = find_handle(uuid);
  if (device == nullptr) return std::nullopt;
  std::vector<nvml_abi::ProcessSample> samples(1024);
  auto count = static_cast<unsigned>(samples.size());
  const unsigned long long since_us = (std::chrono::system_clock::now().time_since_epoch() - 500ms) / 1us;
  const int status =
      library_.call("nvmlDeviceGetProcessUtilization", device, samples.data(), &count, since_us);
  if (status != 0 && status != nvml_abi::not_found) return std::nullopt;
  std::set<std::int64_t> active;
  for (const nvml_abi::ProcessSample& sample : std::span(samples).first(status == 0 ? count : 0)) {
    if (sample.sm_percent > 0) active.insert(sample.pid);
  }
  return active;
}

std::optional<Throttling> Nvml::throttling(const std::string& uuid) const {
  Device device = find_handle(uuid);
  unsigned long long reasons = 0;
  unsigned clock = 0;
  if (device == nullptr ||
      library_.call("nvmlDeviceGetCurrentClocksThrottleReasons", device, &reasons) != 0 ||
      library_.call("nvmlDeviceGetClockInfo", device, nvml_abi::clock_sm, &clock) != 0) {
    return std::nullopt;
  }
  return Throttling{(reasons & nvml_abi::slowed_by_power) != 0, (reasons & nvml_abi::slowed_by_heat) != 0,
                    static_cast<int>(clock)};
}

Gpu Nvml::query_gpu(Device device) const {
  Gpu gpu{.uuid = query_text(library_, "nvmlDeviceGetUUID", device),
          .name = query_text(library_, "nvmlDeviceGetName", device)};
  if (nvml_abi::PciInfo pci{}; library_.call("nvmlDeviceGetPciInfo_v3", device, &pci) == 0)
    gpu.pci = pci_address(pci.domain, pci.bus, pci.device);
  nvml_abi::Memory memory{};
  const int status = library_.call("nvmlDeviceGetMemoryInfo", device, &memory);
  if (status == nvml_abi::gpu_is_lost || status == nvml_abi::reset_required) gpu.error = error_text(status);
  if (status == 0) {
    gpu.memory_mib = static_cast<std::int64_t>(memory.total >> 20);
    gpu.free_mib = static_cast<std::int64_t>(memory.free >> 20);
  }
  if (nvml_abi::MemoryV2 detailed; library_.call("nvmlDeviceGetMemoryInfo_v2", device, &detailed) == 0)
    gpu.reserved_mib = static_cast<std::int64_t>(detailed.reserved >> 20);
  if (int major = 0, minor = 0;
      library_.call("nvmlDeviceGetCudaComputeCapability", device, &major, &minor) == 0)
    gpu.compute_capability = 10 * major + minor;
  if (nvml_abi::Utilization use{}; library_.call("nvmlDeviceGetUtilizationRates", device, &use) == 0)
    gpu.utilization_percent = use.gpu;
  gpu.pcie = {query_int("nvmlDeviceGetCurrPcieLinkGeneration", device).value_or(0),
              query_int("nvmlDeviceGetCurrPcieLinkWidth", device).value_or(0)};
  gpu.best_pcie = {query_int("nvmlDeviceGetMaxPcieLinkGeneration", device).value_or(0),
                   query_int("nvmlDeviceGetMaxPcieLinkWidth", device).value_or(0)};
  gpu.display = query_int("nvmlDeviceGetDisplayActive", device).value_or(0) != 0;
  gpu.processes = processes(device, "nvmlDeviceGetComputeRunningProcesses", false);
  for (const GpuProcess& graphics_process :
       processes(device, "nvmlDeviceGetGraphicsRunningProcesses", true)) {
    const auto computing = std::ranges::find(gpu.processes, graphics_process.pid, &GpuProcess::pid);
    if (computing == gpu.processes.end()) {
      gpu.processes.push_back(graphics_process);
    } else {
      // Remote desktops and browsers compute as well as draw. A simulator that does both holds more memory.
      computing->graphics = computing->memory_mib < max_desktop_process_mib;
    }
  }
  return gpu;
}

std::vector<GpuProcess> Nvml::processes(Device device, const char* query, bool graphics) const {
  std::vector<nvml_abi::ProcessInfo> running(1024);
  auto count = static_cast<unsigned>(running.size());
  int status = library_.call((std::string(query) + "_v3").c_str(), device, &count, running.data());
  if (status == SharedLibrary::missing_function)
    status = library_.call((std::string(query) + "_v2").c_str(), device, &count, running.data());
  running.resize(status == 0 ? count : 0);
  std::vector<GpuProcess> result;
  for (const nvml_abi::ProcessInfo& process : running) {
    const std::string command = query_text(library_, "nvmlSystemGetProcessName", process.pid);
    const auto mib = static_cast<std::int64_t>(
        process.used_memory == nvml_abi::unknown_memory ? 0 : process.used_memory >> 20);
    result.push_back(
        {process.pid, fs::path(command.substr(0, command.find(" -"))).filename().string(), mib, graphics});
  }
  return result;
}

// Querying each pair of GPUs also finds links that go through an NVSwitch.
std::vector<std::pair<int, int>> Nvml::nvlinks(const std::vector<Device>& devices) const {
  std::vector<std::pair<int, int>> links;
  for (int a = 0; a < std::ssize(devices); ++a) {
    for (int b = a + 1; b < std::ssize(devices); ++b) {
      int status = -1;
      if (devices[a] != nullptr && devices[b] != nullptr &&
          library_.call("nvmlDeviceGetP2PStatus", devices[a], devices[b], nvml_abi::p2p_by_nvlink, &status) ==
              0 &&
          status == nvml_abi::p2p_ok) {
        links.emplace_back(a, b);
      }
    }
  }
  return links;
}

std::optional<int> Nvml::query_int(const char* query, Device device) const {
  unsigned value = 0;
  return library_.call(query, device, &value) == 0 ? std::optional<int>(value) : std::nullopt;
}

std::string Nvml::error_text(int status) const {
  if (status == nvml_abi::no_permission && status_ == 0) return access_denied;
  const auto describe_status = library_.function<const char*(int)>("nvmlErrorString");
  return describe_status != nullptr ? describe_status(status) : fmt::format("error {}", status);
}

}  // namespace gputrain
