// This machine's inventory: what the probe saw through CUDA and NVML, joined by UUID.
#include <algorithm>

#include "runtime/devices/claims.hpp"
#include "runtime/devices/gpu_names.hpp"
#include "runtime/devices/inventory_json.hpp"
#include "runtime/os/helpers.hpp"

namespace gputrain {
namespace {

struct Views {
  Inventory cuda, nvml;
};

Views probe(const Environment& environment) {
  constexpr double patience_s = 120;  // without persistence mode, each card takes seconds to wake
  const std::optional<std::string> output =
      output_of(helper_command("gputrain-probe"), environment, patience_s);
  if (!output)
    throw DeviceError(
        "the NVIDIA driver did not answer within 2 minutes\nif `nvidia-smi` hangs too, the machine needs a "
        "restart; --cpu 1 trains without it");
  // The driver, the loader and preloaded libraries may print too, before the answer or after it.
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

// nvidia-smi numbers by PCI address whatever the mask is, so hidden GPUs have to be counted too.
std::vector<Gpu> number_without_nvml(const Inventory& cuda, bool is_masked) {
  std::vector<Gpu> gpus =
      is_masked ? probe(Environment().without("CUDA_VISIBLE_DEVICES")).cuda.gpus : cuda.gpus;
  std::ranges::stable_sort(gpus, {}, &Gpu::pci);
  for (int index = 0; index < std::ssize(gpus); ++index) {
    gpus[index].index = index;
    gpus[index].cuda_ordinal.reset();
  }
  return gpus;
}

// CUDA shows a MIG slice in place of its card, at the card's address.
void add_slice(std::vector<Gpu>& gpus, Gpu slice) {
  const auto card = std::ranges::find(gpus, slice.pci, &Gpu::pci);
  if (card == gpus.end()) {
    slice.index = static_cast<int>(gpus.size());  // not a slice, but a GPU that NVML left out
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

void add_cuda_view(std::vector<Gpu>& gpus, const Gpu& seen) {
  const auto gpu = std::ranges::find(gpus, seen.uuid, &Gpu::uuid);
  if (gpu == gpus.end()) return add_slice(gpus, seen);
  gpu->cuda_ordinal = seen.cuda_ordinal;
  gpu->compute_capability = seen.compute_capability;
  gpu->multiprocessors = seen.multiprocessors;
  gpu->clock_mhz = seen.clock_mhz;
  gpu->properties = seen.properties;
  if (gpu->memory_mib == 0) gpu->memory_mib = seen.memory_mib;
  if (gpu->pci.empty()) gpu->pci = seen.pci;
  if (!gpu->error) gpu->error = seen.error;
}

// A container without GPUs sees its host's PCI devices too, but is given no driver.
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

}  // namespace

Inventory devices() {
  Views views = probe(Environment());
  Inventory inventory = std::move(views.nvml);
  inventory.host = host_name();
  inventory.driver_cuda = views.cuda.driver_cuda;
  inventory.visible_devices = environment_variable("CUDA_VISIBLE_DEVICES");
  if (!inventory.driver && !inventory.driver_cuda)
    inventory.notes.clear();  // one note is enough for no driver
  if (!inventory.driver && inventory.driver_cuda) {
    inventory.gpus = number_without_nvml(views.cuda, inventory.visible_devices.has_value());
    inventory.notes.emplace_back(
        "without NVML, GPUs are numbered by PCI address, and other programs' use of them is unknown");
  }
  inventory.notes.insert(inventory.notes.begin(), views.cuda.notes.begin(), views.cuda.notes.end());
  for (const Gpu& seen : views.cuda.gpus) add_cuda_view(inventory.gpus, seen);
  for (Gpu& gpu : inventory.gpus) {
    const int node =
        parse_number<int>(read_first_line("/sys/bus/pci/devices/" + gpu.pci + "/numa_node").value_or(""))
            .value_or(-1);
    if (node >= 0) gpu.numa_node = node;
    for (GpuProcess& process : gpu.processes) process.is_caller = process.pid == getpid();
  }
  inventory.has_unreachable_gpu = has_unreachable_gpu(inventory);
  read_claims(inventory);
  return inventory;
}

}  // namespace gputrain
