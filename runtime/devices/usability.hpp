// Decides whether this build can train on a GPU, and whether the GPU is idle.
#pragma once

#include <gputrain/devices.hpp>

namespace gputrain {

// What a build of gputrain needs from a GPU and its driver.
struct Requirements {
  int cuda_major = 13;      // The major CUDA version, or 0 for a CPU-only build.
  int min_capability = 75;  // The lowest compute capability: 75 means 7.5.
  int cuda_minor = 0;
  // The compute capabilities that have machine code, and the lowest that has PTX, which a driver can compile
  // for any later GPU.
  std::vector<int> compiled_for{75, 80, 90, 100, 120};
  std::optional<int> ptx_from = 90;

  static Requirements of_this_build();
};

// Why a GPU cannot be used.
struct Obstacle {
  std::string reason;  // Completes a sentence that starts with "GPU 0 (name)".
  std::string detail;  // Further facts or a remedy. May be empty.
};

std::optional<Obstacle> find_obstacle(const Gpu& gpu, const Inventory& inventory,
                                      const Requirements& requirements);

// The error of a GPU that works, but that the system keeps from this process, as a cgroup does.
constexpr const char* access_denied = "this process may not open it";

// Returns whether the driver has lost the GPU, as when it has fallen off the bus.
inline bool is_lost(const Gpu& gpu) { return gpu.error && *gpu.error != access_denied && !gpu.cuda_ordinal; }

// Returns whether the GPU shares the host's memory, as the GB10 does.
bool is_integrated(const Gpu& gpu);
// An integrated GPU reports a PCIe link of one slow lane, which it does not use.
void forget_placeholder_link(Gpu& gpu);

// Describes who is using the GPU, such as "used by python (pid 4444, 80100 MiB)". Returns nothing for an idle
// GPU, even if it drives a display.
std::optional<std::string> find_use(const Gpu& gpu);
// Makes the GPU look idle.
void forget_use(Gpu& gpu);

// Returns a sentence such as "CUDA_VISIBLE_DEVICES=2,3 allows GPUs 2 and 3, which CUDA calls cuda:0 and
// cuda:1", or "" if the variable is not set.
std::string describe_mask(const Inventory& inventory);

// Returns multiprocessors times clock rate, a rough way to compare GPUs before anything is measured.
double nominal_speed(const Gpu& gpu);

bool have_nvlink(const Inventory& inventory, const Gpu& a, const Gpu& b);

}  // namespace gputrain
