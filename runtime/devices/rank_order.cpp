// Sorts GPUs into rank order by PCI address, speed or interconnect topology.
#include "runtime/devices/rank_order.hpp"

#include <algorithm>

#include "runtime/devices/usability.hpp"

namespace gputrain {
namespace {

// Orders the GPUs greedily, each followed by the nearest remaining one: by NVLink first, then by NUMA node.
// Ties go to the GPU with the fewest NVLinks to remaining GPUs, so that a chain of links is entered at its
// end and not in its middle.
void order_by_topology(std::vector<Gpu>& gpus, const Inventory& inventory) {
  std::ranges::stable_sort(gpus, {}, [](const Gpu& gpu) { return std::pair(gpu.numa_node, gpu.pci); });
  for (auto next = gpus.begin(); next != gpus.end(); ++next) {
    const bool is_first = next == gpus.begin();
    const Gpu& previous = is_first ? *next : next[-1];
    const auto closest = std::ranges::min_element(next, gpus.end(), {}, [&](const Gpu& gpu) {
      const auto remaining_links = std::count_if(
          next, gpus.end(), [&](const Gpu& other) { return have_nvlink(inventory, gpu, other); });
      return std::tuple(is_first || !have_nvlink(inventory, previous, gpu),
                        gpu.numa_node != previous.numa_node, remaining_links);
    });
    std::rotate(next, closest, closest + 1);
  }
}

}  // namespace

void sort_into_rank_order(std::vector<Gpu>& gpus, DeviceSettings::Order order, const Inventory& inventory) {
  if (order == DeviceSettings::pci) std::ranges::stable_sort(gpus, {}, &Gpu::pci);
  if (order == DeviceSettings::speed) std::ranges::stable_sort(gpus, std::greater{}, nominal_speed);
  if (order == DeviceSettings::topology) order_by_topology(gpus, inventory);
}

bool have_nvlink(const Inventory& inventory, const Gpu& a, const Gpu& b) {
  return std::ranges::any_of(inventory.nvlink, [&](const auto& link) {
    return link == std::pair(a.index, b.index) || link == std::pair(b.index, a.index);
  });
}

}  // namespace gputrain
