// Names the hardware metrics that `gputrain bench` measures, and gives the peak of a PCIe link.
#pragma once

#include <gputrain/devices.hpp>

#include <cmath>

namespace gputrain {

// These strings are the keys in the JSON output of `gputrain bench`.
namespace peak {

constexpr const char* bf16 = "bf16_tflops";
constexpr const char* fp16 = "fp16_tflops";
constexpr const char* tf32 = "tf32_tflops";
constexpr const char* fp32 = "fp32_tflops";
constexpr const char* memory = "memory_gb_per_s";
constexpr const char* host_transfer = "host_transfer_gb_per_s";
constexpr const char* all_reduce = "all_reduce_gb_per_s";

}  // namespace peak

// Returns a PCIe link's bandwidth in one direction, or 0 if the link is unknown.
inline double gb_per_s(const PcieLink& link) {
  // PCIe 1 and 2 use 8b/10b encoding. PCIe 3 carries 8 Gb/s a lane with 128b/130b, and each later generation
  // doubles that.
  const double per_lane =
      link.generation < 3 ? 0.25 * link.generation : std::ldexp(128.0 / 130, link.generation - 3);
  return per_lane * link.width;
}

}  // namespace gputrain
