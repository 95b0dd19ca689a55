// Runs gputrain-probe, and merges what CUDA and NVML report into one inventory by UUID.
#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/base/memory.hpp"
#include "runtime/devices/claims.hpp"
#include "runtime/devices/gpu_names.hpp"
#include "runtime/devices/inventory_json.hpp"
#include "runtime/devices/placement.hpp"
#include "runtime/devices/usability.hpp"
#include "runtime/os/helpers.hpp"
#include "runtime/os/slurm_job.hpp"

namespace gputrain {
namespace {

struct ProbeResult {
  Inventory cuda, nvml;
};

ProbeResult run_probe(const Environment& environment) {
  constexpr double timeout_s = 120;  // Without persistence mode, each GPU takes seconds to initialise.
  const std::optional<std::string> output =
      output_of(helper_command("gputrain-probe"), environment, timeout_s);
  if (!output)
    throw DeviceError(
        "the NVIDIA driver did not answer within 2 minutes\nif `nvidia-smi` hangs too, the machine needs a "
        "restart; --cpu 1 trains without it");
  // The driver, the dynamic loader and preloaded libraries may print lines around the probe's JSON.
  for (const std::string& line : split(*output, '\n')) {
    if (line == other_version("gputrain-probe")) throw RunError(line);
    if (const std::optional<Json> json = parse_json(line); json && json->contains("cuda"))
      return {inventory_from_json(json->at("cuda")), inventory_from_json(json->at("nvml"))};
  }
  throw DeviceError(
      fmt::format("asking the NVIDIA driver for its GPUs failed: {}\ncheck the driver with `nvidia-smi`; "
                  "--cpu 1 trains without it",
                  printable(trimmed(output->substr(0, 500)))));
}

// Numbers the GPUs as nvidia-smi does, by PCI address. The GPUs that CUDA_VISIBLE_DEVICES hides count too, so
// the probe runs again without that variable.
std::vector<Gpu> number_without_nvml(const Inventory& cuda, bool has_visible_devices) {
  Environment unmasked;
  unmasked.variables.erase("CUDA_VISIBLE_DEVICES");
  std::vector<Gpu> gpus = has_visible_devices ? run_probe(unmasked).cuda.gpus : cuda.gpus;
  std::ranges::stable_sort(gpus, {}, &Gpu::pci);
  for (int index = 0; index < std::ssize(gpus); ++index) {
    gpus[index].index = index;
    gpus[index].cuda_ordinal.reset();
  }
  return gpus;
}

// Adds a device that CUDA lists and NVML does not. That is usually a MIG slice, which CUDA shows in place of
// its GPU, at the same PCI address.
void add_mig_slice(std::vector<Gpu>& gpus, Gpu slice) {
  const auto card = std::ranges::find(gpus, slice.pci, &Gpu::pci);
  if (card == gpus.end()) {
    slice.index = static_cast<int>(gpus.size());  // This is a whole GPU that NVML left out.
    gpus.push_back(slice);
    return;
  }
  slice.index = card->index;
  slice.uuid.replace(0, 3, "MIG");
  if (is_mig_slice(*card)) {
    gpus.insert(card + 1, slice);
  } else {
    *card = slice;
  }
}

// Merges what CUDA reports about one GPU into NVML's list.
void merge_cuda_gpu(std::vector<Gpu>& gpus, const Gpu& from_cuda) {
  const auto gpu = std::ranges::find(gpus, from_cuda.uuid, &Gpu::uuid);
  if (gpu == gpus.end()) return add_mig_slice(gpus, from_cuda);
  gpu->cuda_ordinal = from_cuda.cuda_ordinal;
  gpu->compute_capability = from_cuda.compute_capability;
  gpu->multiprocessors = from_cuda.multiprocessors;
  gpu->clock_mhz = from_cuda.clock_mhz;
  gpu->properties = from_cuda.properties;
  if (gpu->memory_mib == 0) gpu->memory_mib = from_cuda.memory_mib;
  if (gpu->pci.empty()) gpu->pci = from_cuda.pci;
  if (!gpu->error) gpu->error = from_cuda.error;
}

// Returns whether the machine has an NVIDIA GPU that no driver answers for. A container without GPUs does not
// count, although it sees its host's PCI devices.
bool has_unreachable_gpu(const Inventory& inventory) {
  if (!inventory.gpus.empty() || inventory.notes.empty()) return false;
  if (inventory.driver_cuda && inventory.notes.front().starts_with("CUDA did not start")) return true;
  std::error_code error;
  if (!inventory.driver_cuda && (fs::exists("/.dockerenv", error) || fs::exists("/run/.containerenv", error)))
    return false;
  return std::any_of(fs::directory_iterator("/sys/bus/pci/devices", error), {},
                     [](const fs::directory_entry& device) {
                       const bool is_display_controller =
                           read_first_line(device.path() / "class").value_or("").starts_with("0x03");
                       return is_display_controller && read_first_line(device.path() / "vendor") == "0x10de";
                     });
}

// CUDA does not count a lost GPU, so the numbers in a mask slip to other GPUs, which may be another job's. In
// PCI order they are NVML's numbers, unless a cgroup hides GPUs, and then they cannot slip out of the job.
// Returns the mask with UUIDs in their place, or nothing if it needs no repair.
std::optional<std::string> repair_mask(Environment environment, const Inventory& nvml) {
  const std::string& mask = environment.variables["CUDA_VISIBLE_DEVICES"];
  if (environment.variables["CUDA_DEVICE_ORDER"] != "PCI_BUS_ID" ||
      std::ranges::none_of(nvml.gpus, is_lost) ||
      std::ranges::count(nvml.gpus, access_denied, &Gpu::error) > 0 || mask.empty() ||
      mask.find_first_not_of("0123456789, ") != std::string::npos)
    return std::nullopt;
  std::vector<std::string> uuids;
  for (const std::string& entry : split(mask, ',')) {
    const std::optional<std::size_t> index = parse_number<std::size_t>(trimmed(entry));
    if (!index || *index >= nvml.gpus.size()) break;
    if (!nvml.gpus[*index].error) uuids.push_back(nvml.gpus[*index].uuid);
  }
  return fmt::format("{}", fmt::join(uuids, ","));
}

// Completes what NVML says about a GPU's memory and users.
void settle_use(Gpu& gpu) {
  if (is_integrated(gpu))
    gpu.free_mib = std::min(gpu.memory_mib, static_cast<std::int64_t>(available_memory() >> 20));
  for (GpuProcess& process : gpu.processes) process.is_caller = process.pid == getpid();
  // The load is that of the last second. Whatever caused it has ended, if too little memory is in use for a
  // context.
  constexpr std::int64_t least_context_mib = 64;
  if (gpu.free_mib && gpu.memory_mib - gpu.reserved_mib - *gpu.free_mib < least_context_mib &&
      gpu.utilization_percent)
    gpu.utilization_percent = 0;
}

Environment with_mask(const std::string& mask) {
  Environment environment;
  environment.variables["CUDA_VISIBLE_DEVICES"] = mask;
  return environment;
}

}  // namespace

void refresh(Inventory& inventory) {
  const Inventory now = run_probe(with_mask("")).nvml;
  for (Gpu& gpu : inventory.gpus) {
    if (!now.driver || gpu.error || is_mig_slice(gpu)) continue;
    const auto found = std::ranges::find(now.gpus, gpu.uuid, &Gpu::uuid);
    if (found == now.gpus.end() || found->error) {
      gpu.error = found == now.gpus.end() ? "GPU is lost" : found->error;
      gpu.cuda_ordinal.reset();
      continue;
    }
    gpu.free_mib = found->free_mib;
    gpu.utilization_percent = found->utilization_percent;
    gpu.processes = found->processes;
    settle_use(gpu);
  }
}

std::optional<std::string> find_fault(const Gpu& gpu, double timeout_s) {
  timeout_s = std::clamp(timeout_s, 5.0, 30.0);  // The driver may take seconds to start a GPU.
  Command probe = helper_command("gputrain-probe");
  probe.arguments.push_back(gpu.uuid);
  const std::optional<std::string> output = output_of(probe, with_mask(gpu.uuid), timeout_s);
  if (!output) return "a trial of it hung for " + human_duration(timeout_s);
  const std::vector<std::string> lines = split(trimmed(*output), '\n');
  return std::ranges::count(lines, gpu.uuid + " works") > 0 ? std::nullopt : std::optional(lines.front());
}

Inventory devices() {
  Environment environment;
  // Slurm numbers GPUs by PCI address. CUDA reads its mask fastest first, which on a node with mixed cards
  // names another job's GPU.
  if (const auto job = SlurmJob::from_environment(); job && job->has_gpus)
    environment.variables.try_emplace("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
  ProbeResult probed = run_probe(environment);
  if (const auto mask = repair_mask(environment, probed.nvml)) probed = run_probe(with_mask(*mask));
  Inventory inventory = std::move(probed.nvml);
  inventory.host = host_name();
  inventory.driver_cuda = probed.cuda.driver_cuda;
  inventory.visible_devices = environment_variable("CUDA_VISIBLE_DEVICES");
  if (!inventory.driver && !inventory.driver_cuda)
    inventory.notes.clear();  // CUDA's note already says that there is no driver.
  if (!inventory.driver && inventory.driver_cuda) {
    inventory.gpus = number_without_nvml(probed.cuda, inventory.visible_devices.has_value());
    inventory.notes.emplace_back(
        "without NVML, GPUs are numbered by PCI address, and other programs' use of them is unknown");
  }
  inventory.notes.insert(inventory.notes.begin(), probed.cuda.notes.begin(), probed.cuda.notes.end());
  for (const Gpu& from_cuda : probed.cuda.gpus) merge_cuda_gpu(inventory.gpus, from_cuda);
  for (Gpu& gpu : inventory.gpus) {
    const int node =
        parse_number<int>(read_first_line("/sys/bus/pci/devices/" + gpu.pci + "/numa_node").value_or(""))
            .value_or(-1);
    if (node >= 0) gpu.numa_node = node;
    forget_placeholder_link(gpu);
    settle_use(gpu);
  }
  inventory.has_unreachable_gpu = has_unreachable_gpu(inventory);
  read_claims(inventory);
  return inventory;
}

}  // namespace gputrain
