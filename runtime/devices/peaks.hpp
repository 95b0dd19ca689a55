// Names the hardware metrics that `gputrain bench` measures, and computes their theoretical peaks for a GPU.
#pragma once

#include <gputrain/devices.hpp>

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

// Returns the theoretical peak of each metric that can be derived from the GPU's attributes.
std::map<std::string, double> peaks_of(const Gpu& gpu);

// Returns a PCIe link's bandwidth in one direction, or 0 if the link is unknown.
double gb_per_s(const PcieLink& link);

}  // namespace gputrain
