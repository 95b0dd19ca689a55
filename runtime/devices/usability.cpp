#include "runtime/devices/usability.hpp"

#include <algorithm>

#include "runtime/devices/gpu_names.hpp"

namespace gputrain {
namespace {

std::optional<Obstacle> check_driver_version(const Inventory& inventory, int cuda_major) {
  const int needed = cuda_major >= 13 ? 580 : 525;
  const std::string version = inventory.driver.value_or("");
  const std::optional<int> branch = parse_number<int>(version.substr(0, version.find('.')));
  // A forward-compatibility package runs a newer CUDA than the driver's version implies.
  const bool is_old =
      inventory.driver_cuda ? *inventory.driver_cuda / 1000 < cuda_major : branch && *branch < needed;
  if (!is_old) return std::nullopt;
  return Obstacle{
      fmt::format("has {}, and this build's CUDA {} needs {} or newer",
                  version.empty() ? "an old driver" : "driver " + printable(version), cuda_major, needed),
      "update the driver, or build gputrain with an older CUDA toolkit"};
}

// Machine code runs on later GPUs of the same major version. For others, the driver compiles the PTX, and it
// cannot compile that of a toolkit newer than itself.
std::optional<Obstacle> check_kernels_load(const Gpu& gpu, const Inventory& inventory,
                                           const Requirements& build) {
  const int capability = gpu.compute_capability;
  if (std::ranges::any_of(build.compiled_for,
                          [&](int own) { return own / 10 == capability / 10 && own <= capability; }))
    return std::nullopt;
  const std::string lacks = fmt::format("has compute capability {}, for which this build has no machine code",
                                        capability_text(capability));
  const std::string rebuild = fmt::format("build gputrain with -DCMAKE_CUDA_ARCHITECTURES={}", capability);
  if (build.ptx_from.value_or(capability + 1) > capability) return Obstacle{lacks, rebuild};
  const int toolkit = 1000 * build.cuda_major + 10 * build.cuda_minor;
  if (inventory.driver_cuda.value_or(toolkit) >= toolkit) return std::nullopt;
  return Obstacle{fmt::format("{}, and its driver cannot compile the kernels of CUDA {}.{}", lacks,
                              build.cuda_major, build.cuda_minor),
                  "update the driver, or " + rebuild};
}

}  // namespace

bool is_integrated(const Gpu& gpu) {
  return gpu.properties.contains("integrated") && gpu.properties.at("integrated") != 0;
}

void forget_placeholder_link(Gpu& gpu) {
  if (is_integrated(gpu)) gpu.pcie = gpu.best_pcie = {};
}

std::optional<Obstacle> find_obstacle(const Gpu& gpu, const Inventory& inventory,
                                      const Requirements& requirements) {
  if (gpu.error)
    return Obstacle{"does not answer: " + printable(*gpu.error),
                    "`nvidia-smi` and the kernel log may say more"};
  if (!gpu.cuda_ordinal && inventory.visible_devices)
    return Obstacle{"is hidden by CUDA_VISIBLE_DEVICES", describe_mask(inventory)};
  if (!gpu.cuda_ordinal)
    return Obstacle{"is not visible to CUDA",
                    inventory.notes.empty() ? "" : printable(inventory.notes.front())};
  if (requirements.cuda_major == 0)
    return Obstacle{"needs CUDA, and this build is CPU-only", "build again where there is a CUDA toolkit"};
  if (gpu.compute_capability < requirements.min_capability) {
    return Obstacle{
        fmt::format("has compute capability {}, and this build needs {} or newer",
                    capability_text(gpu.compute_capability), capability_text(requirements.min_capability)),
        gpu.compute_capability < 50
            ? "no release of cuDNN 9 runs on it"
            : "a build for it would need a CUDA toolkit and a cuDNN that still support it"};
  }
  if (auto old_driver = check_driver_version(inventory, requirements.cuda_major)) return old_driver;
  return check_kernels_load(gpu, inventory, requirements);
}

std::optional<std::string> find_use(const Gpu& gpu) {
  std::vector<std::string> users;
  std::int64_t ignored_mib = gpu.reserved_mib;
  for (const GpuProcess& process : gpu.processes) {
    if (process.graphics || process.is_caller) {
      ignored_mib += process.memory_mib;
    } else {
      users.push_back(fmt::format("{} (pid {}, {} MiB)",
                                  process.name.empty() ? "a process" : printable(process.name), process.pid,
                                  process.memory_mib));
    }
  }
  if (gpu.claim == Claim::exclusive) return "held exclusively by another gputrain run";
  if (gpu.claim == Claim::shared) return "used by another gputrain run";
  if (!users.empty()) return "used by " + listed(users, "and");
  if (std::ranges::any_of(gpu.claimants, &Claimant::is_waiting)) return "awaited by another gputrain run";
  // In a container, NVML shows the memory and load of other containers, but not their processes. The
  // threshold allows for an older driver, which does not say what it reserves.
  const std::int64_t unexplained_mib = gpu.memory_mib - gpu.free_mib.value_or(gpu.memory_mib) - ignored_mib;
  if (!is_integrated(gpu) && unexplained_mib > std::max<std::int64_t>(1024, gpu.memory_mib / 100))
    return fmt::format("used by something that holds {} MiB", unexplained_mib);
  if (!gpu.display && gpu.utilization_percent.value_or(0) >= 50)
    return fmt::format("used by something that keeps it {}% busy", *gpu.utilization_percent);
  return std::nullopt;
}

void forget_use(Gpu& gpu) {
  gpu.claim = Claim::none;
  gpu.claimants.clear();
  gpu.processes.clear();
  gpu.free_mib = gpu.memory_mib - gpu.reserved_mib;
  gpu.utilization_percent.reset();
}

std::string describe_mask(const Inventory& inventory) {
  if (!inventory.visible_devices) return "";
  std::vector<std::string> numbers;
  std::vector<std::string> ordinals;
  for (const Gpu& gpu : inventory.gpus) {
    if (!gpu.cuda_ordinal) continue;
    numbers.push_back(std::to_string(gpu.index));
    ordinals.push_back(fmt::format("cuda:{}", *gpu.cuda_ordinal));
  }
  const std::string mask =
      "CUDA_VISIBLE_DEVICES=" +
      (inventory.visible_devices->empty() ? "\"\"" : printable(*inventory.visible_devices));
  if (numbers.empty()) return mask + " allows no GPU";
  return fmt::format("{} allows GPU{} {}, which CUDA calls {}", mask, numbers.size() == 1 ? "" : "s",
                     listed(numbers, "and"), listed(ordinals, "and"));
}

double nominal_speed(const Gpu& gpu) {
  return std::max(1.0, static_cast<double>(gpu.multiprocessors) * gpu.clock_mhz);
}

bool have_nvlink(const Inventory& inventory, const Gpu& a, const Gpu& b) {
  return std::ranges::any_of(inventory.nvlink, [&](const auto& link) {
    return link == std::pair(a.index, b.index) || link == std::pair(b.index, a.index);
  });
}

}  // namespace gputrain
