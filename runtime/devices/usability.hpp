// Whether a GPU can be trained on, and whether it is idle.
#pragma once

#include <gputrain/devices.hpp>

namespace gputrain {

struct Requirements {
  int cuda_major = 13;  // 0 for a CPU-only build
  int min_capability = 75;

  static Requirements of_this_build();
};

struct Obstacle {
  std::string reason;  // continues "GPU 0 (name) ..."
  std::string detail;  // what is true, and what would help; may be empty
};

std::optional<Obstacle> find_obstacle(const Gpu& gpu, const Inventory& inventory,
                                      const Requirements& requirements);

// Such as "used by python (pid 4444, 80100 MiB)". Empty for an idle GPU, which may still drive a display.
std::optional<std::string> find_use(const Gpu& gpu);

// "CUDA_VISIBLE_DEVICES=2,3 allows GPUs 2 and 3, which CUDA calls cuda:0 and cuda:1". Empty without a mask.
std::string describe_mask(const Inventory& inventory);

// A rough figure for comparing cards before anything is measured.
double nominal_speed(const Gpu& gpu);

}  // namespace gputrain
