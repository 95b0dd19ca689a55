// The first stage of placement: a pure function that decides which GPUs a task uses, and in which order.
#pragma once

#include <gputrain/devices.hpp>
#include <gputrain/errors.hpp>

#include "runtime/config/settings.hpp"
#include "runtime/devices/usability.hpp"

namespace gputrain {

// What Slurm allocated to this process. The defaults describe a process outside Slurm.
struct SlurmAllocation {
  bool in_slurm_job = false;
  bool slurm_granted_gpus = false;

  std::optional<int> slurm_gpu_count;  // GPUs allocated on this node.
  bool is_outside_allocation = false;  // True in the shell that salloc opens on a login node.
};

// The result of selection. If `gpus` is empty, the task trains on the CPU.
struct Selection {
  std::vector<Gpu> gpus;
  std::vector<UnusedGpu> unused;
  std::vector<std::string> warnings;
  bool is_automatic = false;  // True if `auto` chose the GPUs.
};

// This error means that the selection would succeed if other programs left the GPUs.
struct GpusBusy : DeviceError {
  GpusBusy(const std::string& message, std::vector<std::string> wanted)
      : DeviceError(message), wanted(std::move(wanted)) {}

  std::vector<std::string> wanted;  // The UUIDs of all GPUs that it could take.
};

// Throws InputError for selectors that are malformed, repeated or ambiguous, and DeviceError for GPUs that
// cannot be had.
Selection select_gpus(const DeviceSettings& settings, const Inventory& inventory,
                      const SlurmAllocation& allocation, const Requirements& requirements);

}  // namespace gputrain
