// The first half of placement, a pure function: which GPUs a run takes, in rank order.
#pragma once

#include <gputrain/devices.hpp>

#include "runtime/config/settings.hpp"
#include "runtime/devices/usability.hpp"

namespace gputrain {

struct JobContext {
  bool in_slurm_job = false;
  bool slurm_granted_gpus = false;

  std::optional<int> slurm_gpu_count;  // on this node
  bool is_off_the_nodes = false;       // as the shell of salloc is
};

// No GPUs means the CPU.
struct Selection {
  std::vector<Gpu> gpus;
  std::vector<UnusedGpu> unused;
  std::vector<std::string> warnings;
  bool is_automatic = false;
};

// Throws InputError for selectors that are malformed, repeated or ambiguous, and DeviceError for GPUs that
// cannot be had.
Selection select_gpus(const DeviceSettings& settings, const Inventory& inventory, const JobContext& job,
                      const Requirements& requirements);

}  // namespace gputrain
