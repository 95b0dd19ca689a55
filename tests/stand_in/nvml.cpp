// A stand-in for libnvidia-ml.so.1. Like NVML, it ignores CUDA_VISIBLE_DEVICES, and it counts a lost GPU but
// fails to return its handle.
#include <unistd.h>

#include "runtime/devices/nvml_abi.hpp"
#include "tests/stand_in/machine.hpp"

namespace {

using namespace gputrain::nvml_abi;
using stand_in::Card;
using stand_in::copy_text;

std::vector<Card> cards;

const Card& card_of(Device device) { return *static_cast<const Card*>(device); }

unsigned long long process_bytes(const Card& card) {
  if (card.state == "remote") return 300ULL << 20;
  return card.state == "busy" || card.state == "hosted" || card.state == "simulating" ? 12ULL << 30 : 0;
}

unsigned long long reserved_bytes(const Card& card) { return card.state == "virtual" ? 3ULL << 30 : 0; }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are NVML's
extern "C" {

int nvmlInit_v2() {
  cards = stand_in::read_machine();
  return stand_in::variable("STAND_IN_NO_NVML").empty() ? 0 : 12;
}

const char* nvmlErrorString(int status) {
  return status == gpu_is_lost ? "GPU is lost" : "NVML Shared Library Not Found";
}

int nvmlSystemGetDriverVersion(char* text, unsigned size) {
  return copy_text(stand_in::variable("STAND_IN_OLD_DRIVER").empty() ? "580.65.06" : "470.256.02", text,
                   size);
}

int nvmlSystemGetProcessName(unsigned /*pid*/, char* text, unsigned size) {
  return copy_text("/usr/bin/py\x1b[2Jthon", text, size);
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = cards.size();
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device* device) {
  *device = &cards[index];
  if (cards[index].state == "denied") return no_permission;
  return cards[index].state == "lost" ? gpu_is_lost : 0;
}

int nvmlDeviceGetUUID(Device device, char* text, unsigned size) {
  return copy_text(card_of(device).uuid, text, size);
}

int nvmlDeviceGetName(Device device, char* text, unsigned size) {
  return copy_text(card_of(device).name, text, size);
}

int nvmlDeviceGetPciInfo_v3(Device device, PciInfo* pci) {
  *pci = {.bus = static_cast<unsigned>(card_of(device).bus)};
  return 0;
}

int nvmlDeviceGetMemoryInfo(Device device, Memory* memory) {
  const Card& card = card_of(device);
  constexpr int not_supported = 3;
  *memory = {card.bytes(), card.bytes() - process_bytes(card) - reserved_bytes(card), 0};
  if (card.state == "contained") memory->free -= 400ULL << 20;
  return card.state == "integrated" ? not_supported : 0;
}

int nvmlDeviceGetMemoryInfo_v2(Device device, MemoryV2* memory) {
  constexpr int version_mismatch = 25;
  memory->reserved = reserved_bytes(card_of(device));
  return memory->version == 0x02000028 ? 0 : version_mismatch;
}

int nvmlDeviceGetUtilizationRates(Device device, Utilization* use) {
  const Card& card = card_of(device);
  use->gpu = card.state == "cooling" || card.state == "contained" ? 61 : 0;
  return 0;
}

int nvmlDeviceGetCurrPcieLinkWidth(Device device, unsigned* lanes) {
  *lanes = card_of(device).state == "integrated" ? 1 : 0;
  return 0;
}

int nvmlDeviceGetDisplayActive(Device device, unsigned* active) {
  *active = card_of(device).state == "display" ? 1 : 0;
  return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Device device, unsigned* count, ProcessInfo* processes) {
  const Card& card = card_of(device);
  *count = process_bytes(card) > 0 ? 1 : 0;
  *processes = {card.state == "hosted" ? static_cast<unsigned>(getppid()) : 4444, process_bytes(card)};
  return 0;
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(Device device, unsigned* count, ProcessInfo* processes) {
  const Card& card = card_of(device);
  *count = card.state == "remote" || card.state == "simulating" ? 1 : 0;
  *processes = {4444, process_bytes(card)};
  return 0;
}

int nvmlDeviceGetP2PStatus(Device a, Device b, int /*kind*/, int* status) {
  *status = card_of(a).name == card_of(b).name ? p2p_ok : 5;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
