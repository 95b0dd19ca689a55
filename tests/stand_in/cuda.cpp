// A stand-in for libcuda.so.1 that numbers and hides GPUs as CUDA does. When a process opens a context, the
// library records that. A worker then blocks until the test releases it, and fails, unless $STAND_IN_COMPUTES
// is set.
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <sstream>

#include "tests/stand_in/machine.hpp"

namespace {

using stand_in::Card;
using stand_in::variable;

std::vector<Card> visible;
std::vector<unsigned> memory;  // There is one allocation at most.
thread_local Card* current = nullptr;

// Applies CUDA_VISIBLE_DEVICES. As in CUDA, the list ends at its first entry that names no GPU.
std::vector<Card> apply_visible_devices(const std::vector<Card>& cards, const std::string& mask) {
  std::vector<Card> result;
  std::istringstream entries(mask);
  for (std::string entry; std::getline(entries, entry, ',');) {
    std::size_t found = 0;
    while (found < cards.size() && entry != std::to_string(found) &&
           !(entry.size() > 4 && cards[found].uuid.substr(4).starts_with(entry.substr(4))))
      ++found;
    if (found == cards.size()) break;
    result.push_back(cards[found]);
  }
  return result;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's
extern "C" {

int cuInit(unsigned /*flags*/) {
  if (!variable("STAND_IN_DRIVER_MISMATCH").empty()) return 803;
  if (!visible.empty()) return 0;
  visible = stand_in::read_machine();
  std::erase_if(visible, [](const Card& card) { return card.state == "lost" || card.state == "denied"; });
  for (Card& card : visible) {
    if (card.state == "mig") card.uuid.replace(4, 4, "511c");
  }
  if (variable("CUDA_DEVICE_ORDER") != "PCI_BUS_ID")
    std::ranges::stable_sort(visible, std::greater{}, &Card::multiprocessors);
  if (std::getenv("CUDA_VISIBLE_DEVICES") != nullptr)
    visible = apply_visible_devices(visible, variable("CUDA_VISIBLE_DEVICES"));
  return visible.empty() ? 100 : 0;
}

int cuDriverGetVersion(int* version) {
  *version = variable("STAND_IN_OLD_DRIVER").empty() ? 13000 : 11040;
  return 0;
}

int cuDeviceGetCount(int* count) {
  *count = static_cast<int>(visible.size());
  return 0;
}

int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return 0;
}

int cuDeviceGetName(char* name, int size, int device) {
  return stand_in::copy_text(visible[device].name, name, size);
}

int cuDeviceGetUuid_v2(unsigned char* bytes, int device) {
  std::string hex = visible[device].uuid.substr(4);
  std::erase(hex, '-');
  for (std::size_t i = 0; i < 16; ++i)
    bytes[i] = static_cast<unsigned char>(std::stoi(hex.substr(2 * i, 2), nullptr, 16));
  return 0;
}

int cuDeviceTotalMem_v2(std::size_t* bytes, int device) {
  *bytes = visible[device].bytes();
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  enum { clock_khz = 13, multiprocessors = 16, integrated = 18, pci_bus = 33, major = 75 };
  const Card& card = visible[device];
  *value = attribute == clock_khz         ? 1'500'000
           : attribute == multiprocessors ? card.multiprocessors
           : attribute == integrated      ? static_cast<int>(card.state == "integrated")
           : attribute == pci_bus         ? card.bus
           : attribute == major           ? 9
                                          : 0;
  return 0;
}

int cuDevicePrimaryCtxRetain(void** context, int device) {
  const std::string machine = variable("STAND_IN_MACHINE");
  const std::string program = std::filesystem::read_symlink("/proc/self/exe").filename();
  if (program == "test-host") {
    std::ofstream(machine + ".host-contexts", std::ios::app) << visible[device].uuid + "\n";
    *context = &visible[device];
    return 0;
  }
  const std::string log = std::filesystem::read_symlink("/proc/self/fd/2");
  std::ofstream(machine + (program == "gputrain-probe" ? ".trials" : ".contexts"), std::ios::app)
      << program + " " + log + " " + visible[device].uuid + " " + variable("CUDA_VISIBLE_DEVICES") + "\n";
  while (visible[device].state == "hung") pause();
  if (program == "gputrain-probe" || !variable("STAND_IN_COMPUTES").empty()) return 0;
  // One file releases all workers. Another releases the one on this GPU, which takes that file away.
  while (std::filesystem::exists(machine) && !std::filesystem::exists(machine + ".released") &&
         !std::filesystem::remove(machine + ".released-" + visible[device].uuid))
    usleep(5000);
  return 46;
}

int cuMemAlloc_v2(std::uintptr_t* address, std::size_t bytes) {
  memory.resize(bytes / sizeof(unsigned));
  *address = 1;
  return 0;
}

int cuMemsetD32_v2(std::uintptr_t /*address*/, unsigned value, std::size_t count) {
  std::fill_n(memory.begin(), count, value);
  return 0;
}

int cuMemcpyDtoH_v2(void* to, std::uintptr_t /*address*/, std::size_t bytes) {
  std::memcpy(to, memory.data(), bytes);
  return 0;
}

int cuCtxSetCurrent(void* context) {
  current = static_cast<Card*>(context);
  return 0;
}

int cuCtxGetCurrent(void** context) {
  *context = current;
  return 0;
}

int cuGetErrorString(int /*status*/, const char** text) {
  *text = "the stand-in computes nothing";
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
