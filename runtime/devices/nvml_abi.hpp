// The parts of NVML's stable ABI that gputrain uses. They are declared here because CPU-only builds and
// partial CUDA toolkits have no nvml.h.
#pragma once

#include <array>

namespace gputrain::nvml_abi {

constexpr int no_permission = 4, not_found = 6, gpu_is_lost = 15,
              reset_required = 16;                    // Values of nvmlReturn_t.
constexpr int clock_sm = 1;                           // NVML_CLOCK_SM.
constexpr int p2p_by_nvlink = 2, p2p_ok = 0;          // NVML_P2P_CAPS_INDEX_NVLINK and NVML_P2P_STATUS_OK.
constexpr unsigned long long unknown_memory = ~0ULL;  // NVML_VALUE_NOT_AVAILABLE.
// These are masks of nvmlClocksThrottleReason bits.
constexpr unsigned long long slowed_by_power = 0x4 | 0x80, slowed_by_heat = 0x8 | 0x20 | 0x40;

using Device = void*;  // The opaque nvmlDevice_t.

struct PciInfo {
  std::array<char, 16> legacy_bus_id;
  unsigned domain, bus, device, device_id, subsystem_id;
  std::array<char, 32> bus_id;
};

struct Memory {
  unsigned long long total, free, used;
};

// Unlike Memory, this tells what the driver reserves for itself from what programs use.
struct MemoryV2 {
  unsigned version = sizeof(MemoryV2) | 2U << 24;
  unsigned long long total = 0, reserved = 0, free = 0, used = 0;
};

struct Utilization {
  unsigned gpu, memory;
};

struct ProcessSample {
  unsigned pid;
  unsigned long long time_us;
  unsigned sm_percent, memory_percent, encoder_percent, decoder_percent;
};

struct ProcessInfo {
  unsigned pid;
  unsigned long long used_memory;
  unsigned gpu_instance, compute_instance;
};

}  // namespace gputrain::nvml_abi
