#include "runtime/devices/cuda_driver.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gputrain/errors.hpp>

#include <algorithm>
#include <array>

#include "runtime/devices/gpu_names.hpp"
#include "runtime/os/channel.hpp"

namespace gputrain {
namespace {

// These constants are copied from the driver's stable ABI, so that a build without a CUDA toolkit can list
// GPUs.
constexpr int no_device = 100;
enum Attribute {
  clock_khz = 13,
  multiprocessors = 16,
  compute_mode = 20,
  pci_bus = 33,
  pci_device = 34,
  pci_domain = 50,
  major = 75,
  minor = 76
};
constexpr int prohibited_mode = 2;
enum PointerAttribute { memory_type = 2, is_managed = 8, device_ordinal = 9 };
constexpr int device_memory = 2;

// The CUdevice_attribute values that fill Gpu::properties.
const std::map<std::string, int> other_attributes{
    {"max_threads_per_block", 1},
    {"max_block_x", 2},
    {"max_block_y", 3},
    {"max_block_z", 4},
    {"max_grid_x", 5},
    {"max_grid_y", 6},
    {"max_grid_z", 7},
    {"shared_bytes_per_block", 8},
    {"constant_bytes", 9},
    {"warp_size", 10},
    {"registers_per_block", 12},
    {"kernel_timeout", 17},
    {"integrated", 18},
    {"compute_mode", compute_mode},
    {"concurrent_kernels", 31},
    {"ecc", 32},
    {"memory_clock_khz", 36},
    {"memory_bus_bits", 37},
    {"l2_bytes", 38},
    {"max_threads_per_multiprocessor", 39},
    {"copy_engines", 40},
    {"unified_addressing", 41},
    {"shared_bytes_per_multiprocessor", 81},
    {"managed_memory", 83},
};

}  // namespace

CudaDriver::CudaDriver() {
  if (!library_) {
    problem_ = "no NVIDIA driver was found (libcuda.so.1)";
  } else if (const int status = library_.call("cuInit", 0U); status != 0 && status != no_device) {
    problem_ = "CUDA did not start: " + error_text(status);
  }
}

std::optional<int> CudaDriver::version() const {
  int version = 0;
  return library_.call("cuDriverGetVersion", &version) == 0 ? std::optional(version) : std::nullopt;
}

std::vector<Gpu> CudaDriver::gpus() const {
  int count = 0;
  library_.call("cuDeviceGetCount", &count);
  std::vector<Gpu> gpus(count);
  for (int ordinal = 0; ordinal < count; ++ordinal) gpus[ordinal] = query_gpu(ordinal);
  return gpus;
}

Gpu CudaDriver::query_gpu(int ordinal) const {
  Gpu gpu{.cuda_ordinal = ordinal};
  int device = 0;
  std::array<char, 256> name{};
  std::size_t bytes = 0;
  int status = library_.call("cuDeviceGet", &device, ordinal);
  if (status == 0)
    status = library_.call("cuDeviceGetName", name.data(), static_cast<int>(name.size() - 1), device);
  if (status != 0) gpu.error = error_text(status);
  library_.call("cuDeviceTotalMem_v2", &bytes, device);
  const auto attribute = [&](int which) {
    int value = 0;
    library_.call("cuDeviceGetAttribute", &value, which, device);
    return value;
  };
  gpu.uuid = device_uuid(device);
  gpu.pci = pci_address(attribute(pci_domain), attribute(pci_bus), attribute(pci_device));
  gpu.name = name.data();
  gpu.compute_capability = 10 * attribute(major) + attribute(minor);
  gpu.memory_mib = static_cast<std::int64_t>(bytes >> 20);
  gpu.multiprocessors = attribute(multiprocessors);
  gpu.clock_mhz = attribute(clock_khz) / 1000;
  for (const auto& [key, which] : other_attributes) gpu.properties[key] = attribute(which);
  if (attribute(compute_mode) == prohibited_mode) gpu.error = "its compute mode is Prohibited";
  return gpu;
}

std::string CudaDriver::device_uuid(int device) const {
  std::array<std::uint8_t, 16> bytes{};
  // Only the _v2 call gives a MIG slice a UUID different from its GPU's.
  if (library_.call("cuDeviceGetUuid_v2", bytes.data(), device) != 0)
    library_.call("cuDeviceGetUuid", bytes.data(), device);
  std::string hex = fmt::format("{:02x}", fmt::join(bytes, ""));
  for (const int position : {20, 16, 12, 8}) hex.insert(position, "-");
  return "GPU-" + hex;
}

int CudaDriver::open(const std::string& uuid) const {
  for (const Gpu& gpu : gpus()) {
    if (!same_uuid(gpu.uuid, uuid)) continue;
    int device = 0;
    void* context = nullptr;
    int status = library_.call("cuDeviceGet", &device, *gpu.cuda_ordinal);
    if (status == 0) status = library_.call("cuDevicePrimaryCtxRetain", &context, device);
    if (status == 0) status = library_.call("cuCtxSetCurrent", context);
    if (status != 0)
      throw TransientError(
          fmt::format("cannot open the GPU: {}\n`gputrain devices` shows its free memory and who is using it",
                      error_text(status)));
    return *gpu.cuda_ordinal;
  }
  throw TransientError(fmt::format("{} is no longer there{}\ncheck it with `gputrain devices`", uuid,
                                   problem_ ? ": " + *problem_ : ""));
}

void CudaDriver::check_current_gpu(const std::string& uuid) const {
  int device = 0;
  const std::string current = library_.call("cuCtxGetDevice", &device) == 0 ? device_uuid(device) : "no GPU";
  if (!same_uuid(current, uuid))
    throw RunError(fmt::format("CUDA opened {} when asked for {}", current, uuid));
}

// Only a process that is about to end calls this, so the memory is not freed.
void CudaDriver::try_out() const {
  constexpr unsigned pattern = 0xa5c3e187;
  std::vector<unsigned> values(1 << 16);
  const std::size_t bytes = values.size() * sizeof pattern;
  std::uintptr_t memory = 0;
  check(library_.call("cuMemAlloc_v2", &memory, bytes), "to allocate memory");
  check(library_.call("cuMemsetD32_v2", memory, pattern, values.size()), "to fill memory");
  check(library_.call("cuMemcpyDtoH_v2", static_cast<void*>(values.data()), memory, bytes), "to copy memory");
  if (std::ranges::count(values, pattern) != std::ssize(values))
    throw RunError("its memory gave wrong values");
}

void* CudaDriver::current_context() const {
  void* context = nullptr;
  library_.call("cuCtxGetCurrent", &context);
  return context;
}

void CudaDriver::make_current(void* context) const { library_.call("cuCtxSetCurrent", context); }

// Returns 0 for memory that CUDA does not know. cuPointerGetAttribute, the singular call, fails on such
// memory, and compute-sanitizer would report that as an error of the host program.
int CudaDriver::pointer_attribute(const void* memory, int attribute) const {
  int value = 0;
  void* result = &value;
  library_.call("cuPointerGetAttributes", 1U, &attribute, &result, reinterpret_cast<std::uintptr_t>(memory));
  return value;
}

std::optional<int> CudaDriver::find_device_ordinal(const void* memory) const {
  if (pointer_attribute(memory, memory_type) != device_memory) return std::nullopt;
  return pointer_attribute(memory, device_ordinal);
}

bool CudaDriver::is_device_only(const void* memory) const {
  return find_device_ordinal(memory) && pointer_attribute(memory, is_managed) == 0;
}

void CudaDriver::synchronize_stream(void* stream) const {
  check(library_.call("cuStreamSynchronize", stream), "in the host's stream");
}

void CudaDriver::download(void* to, const void* from, std::size_t bytes, void* stream) const {
  check(library_.call("cuMemcpyDtoHAsync_v2", to, reinterpret_cast<std::uintptr_t>(from), bytes, stream),
        "to copy memory");
  synchronize_stream(stream);
}

void CudaDriver::check(int status, const char* action) const {
  if (status != 0) throw RunError(fmt::format("CUDA failed {}: {}", action, error_text(status)));
}

std::string CudaDriver::error_text(int status) const {
  const char* text = nullptr;
  library_.call("cuGetErrorString", status, &text);
  return fmt::format("{} (error {})", text != nullptr ? text : "unknown", status);
}

}  // namespace gputrain
