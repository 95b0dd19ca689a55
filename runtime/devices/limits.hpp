// The figures that `gputrain bench` measures, and the most that a card's specification allows for each.
#pragma once

#include <gputrain/devices.hpp>

namespace gputrain {

namespace figure {

constexpr const char* bf16 = "bf16_tflops";
constexpr const char* fp16 = "fp16_tflops";
constexpr const char* tf32 = "tf32_tflops";
constexpr const char* fp32 = "fp32_tflops";
constexpr const char* memory = "memory_gb_per_s";
constexpr const char* host_transfer = "host_transfer_gb_per_s";
constexpr const char* all_reduce = "all_reduce_gb_per_s";

}  // namespace figure

// Only those that can be derived.
std::map<std::string, double> limits_of(const Gpu& gpu);

// In one direction; 0 if the link is unknown.
double gb_per_s(const PcieLink& link);

}  // namespace gputrain
