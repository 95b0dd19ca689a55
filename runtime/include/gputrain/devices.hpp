// Lists a machine's GPUs, and works out which of them a run would use.
#pragma once

#include <gputrain/config.hpp>

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace gputrain {

// A GpuProcess is a process that the driver reports as using a GPU.
struct GpuProcess {
  std::int64_t pid = 0;  // The ID in the machine's PID namespace, which a container does not share.
  std::string name;
  std::int64_t memory_mib = 0;
  bool graphics = false;   // True for a part of the desktop, whose use does not make a GPU busy.
  bool is_caller = false;  // True for the calling program, whose own use does not make a GPU busy.
};

// Both fields of a PcieLink are 0 if they are unknown.
struct PcieLink {
  int generation = 0, width = 0;  // The width is in lanes.
};

// A Claim says whether other gputrain runs have reserved a GPU, and whether they would share it.
enum class Claim : std::uint8_t { none, shared, exclusive };

// A Claimant is a gputrain process that holds a GPU, or waits for it.
struct Claimant {
  std::int64_t pid = 0;  // The ID in its own PID namespace.
  std::string user;
  bool is_waiting = false;
};

struct Gpu {
  int index = 0;                    // The GPU's number in nvidia-smi.
  std::optional<int> cuda_ordinal;  // CUDA's device number; empty if the environment hides the GPU.
  std::string uuid, pci, name;
  int compute_capability = 0;  // 86 means 8.6, and 0 means unknown.
  std::int64_t memory_mib = 0;
  std::optional<std::int64_t> free_mib;
  int multiprocessors = 0, clock_mhz = 0;
  std::optional<int> numa_node, utilization_percent;
  PcieLink pcie, best_pcie;  // The current link, and the fastest one that the GPU can have.
  bool display = false;      // True if the GPU drives a display.
  std::vector<GpuProcess> processes;
  Claim claim = Claim::none;
  std::optional<std::string> error;                // The driver's error, if the GPU does not respond.
  std::map<std::string, std::int64_t> properties;  // The other values that CUDA's deviceQuery prints.
  std::int64_t reserved_mib = 0;                   // The memory that the driver keeps for itself.
  std::vector<Claimant> claimants = {};            // In the order in which they came.
};

// An Inventory describes one machine's GPUs and their driver.
struct Inventory {
  std::string host;
  std::optional<std::string> driver;           // The driver's version, such as "580.65.06".
  std::optional<int> driver_cuda;              // The newest CUDA that the driver supports; 13000 means 13.0.
  std::optional<std::string> visible_devices;  // The inherited CUDA_VISIBLE_DEVICES.
  std::vector<std::pair<int, int>> nvlink;     // Pairs of GPU indices that NVLink connects.
  std::vector<Gpu> gpus;
  std::vector<std::string> notes;    // What could not be found out, and why.
  bool has_unreachable_gpu = false;  // True if the machine has a GPU for which no driver responds.
};

// A RankPlan says where one rank runs, and how much of each batch it computes.
struct RankPlan {
  int rank = 0;
  std::string host;
  int batch = 0;           // This rank's samples in each batch.
  std::optional<Gpu> gpu;  // Empty for a rank on the CPU.
  int task = 0;            // The index of the task (a launcher process) that starts this rank.
  std::optional<std::int64_t> needed_mib = std::nullopt;       // Only `--dry-run` works this out.
  std::optional<std::int64_t> host_memory_mib = std::nullopt;  // What its node has available, if known.
};

struct UnusedGpu {
  int index = 0;
  std::string reason;
  std::string host;  // Empty if the run has only one task.
};

// A Plan assigns each rank of a run to a device.
struct Plan {
  std::string backend;  // Either "cuda" or "cpu".
  int world_size = 0, batch_size = 0;
  std::vector<RankPlan> ranks;
  std::vector<UnusedGpu> unused;
  std::vector<std::string> warnings;
  // Has `recompute`, `shard_optimizer`, `shard_weights` and `offload` as the run uses them, with `auto`
  // settled. It is empty until the data is known.
  std::map<std::string, bool> savings = {};
  bool accumulate_is_auto = false;  // True if the run has chosen its number of passes itself.
};

// Lists this machine's GPUs. A short-lived child process queries the driver, so the caller needs no CUDA, and
// any CUDA state that it has is left alone.
Inventory devices();
// Reads a file that holds the output of `gputrain devices --json`.
Inventory load_inventory(const std::filesystem::path& file);

// Plans a run on this machine, or on another machine's inventory. Planning starts no worker and reads no
// data.
Plan plan(const Config& config);
Plan plan(const Config& config, const Inventory& other_machine);

std::string to_json(const Inventory& inventory);
std::string to_json(const Plan& plan);

}  // namespace gputrain
