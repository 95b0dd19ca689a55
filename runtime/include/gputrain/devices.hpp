// Which GPUs a machine has, and which of them a run would use.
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

struct GpuProcess {
  std::int64_t pid = 0;  // the host's, which means nothing inside a container
  std::string name;
  std::int64_t memory_mib = 0;
  bool graphics = false;   // draws, and does not compute
  bool is_caller = false;  // the host program, whose own use does not make a GPU busy
};

// Zero where unknown.
struct PcieLink {
  int generation = 0, width = 0;
};

// How other gputrain runs hold a GPU.
enum class Claim : std::uint8_t { none, shared, exclusive };

struct Gpu {
  int index = 0;                    // nvidia-smi's number
  std::optional<int> cuda_ordinal;  // empty if the environment hides it
  std::string uuid, pci, name;
  int compute_capability = 0;  // 86 for 8.6; 0 where unknown
  std::int64_t memory_mib = 0;
  std::optional<std::int64_t> free_mib;
  int multiprocessors = 0, clock_mhz = 0;
  std::optional<int> numa_node, utilization_percent;
  PcieLink pcie, best_pcie;
  bool display = false;
  std::vector<GpuProcess> processes;
  Claim claim = Claim::none;
  std::optional<std::string> error;                // set if it does not answer
  std::map<std::string, std::int64_t> properties;  // the rest of what deviceQuery prints
};

struct Inventory {
  std::string host;
  std::optional<std::string> driver;           // its version, such as "580.65.06"
  std::optional<int> driver_cuda;              // the newest CUDA that it runs: 13000 for 13.0
  std::optional<std::string> visible_devices;  // the inherited CUDA_VISIBLE_DEVICES
  std::vector<std::pair<int, int>> nvlink;
  std::vector<Gpu> gpus;
  std::vector<std::string> notes;    // what could not be found out, and why
  bool has_unreachable_gpu = false;  // the machine has one, but no driver answers for it
};

struct RankPlan {
  int rank = 0;
  std::string host;
  int batch = 0;
  std::optional<Gpu> gpu;  // empty on the CPU
  int task = 0;            // which of the run's launchers starts it
};

struct UnusedGpu {
  int index = 0;
  std::string reason;
  std::string host;  // empty in a run of one task
};

struct Plan {
  std::string backend;  // "cuda" or "cpu"
  int world_size = 0, batch_size = 0;
  std::vector<RankPlan> ranks;
  std::vector<UnusedGpu> unused;
  std::vector<std::string> warnings;
};

// Asks the driver from a short-lived child process, so CUDA in the caller is neither needed nor disturbed.
Inventory devices();
// Reads what `gputrain devices --json` printed.
Inventory load_inventory(const std::filesystem::path& file);

// Both start nothing and read no data.
Plan plan(const Config& config);
Plan plan(const Config& config, const Inventory& other_machine);

std::string to_json(const Inventory& inventory);
std::string to_json(const Plan& plan);

}  // namespace gputrain
