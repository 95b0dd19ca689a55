#include "runtime/devices/limits.hpp"

#include <cmath>

namespace gputrain {
namespace {

// Per multiprocessor and clock. Tensor rates are left out where GeForce and professional cards of one compute
// capability differ.
struct Flops {
  int fp32 = 0, tensor_16_bit = 0;
};

const std::map<int, Flops> flops_by_capability{{75, {128}},       {80, {128, 2048}}, {86, {256}}, {89, {256}},
                                               {90, {256, 4096}}, {100, {256}},      {120, {256}}};

}  // namespace

std::map<std::string, double> limits_of(const Gpu& gpu) {
  const auto property = [&](const char* name) {
    return gpu.properties.contains(name) ? static_cast<double>(gpu.properties.at(name)) : 0;
  };
  const Flops flops = flops_by_capability.contains(gpu.compute_capability)
                          ? flops_by_capability.at(gpu.compute_capability)
                          : Flops{};
  const double teracycles = 1e-6 * gpu.multiprocessors * gpu.clock_mhz;
  std::map<std::string, double> limits{
      {figure::bf16, teracycles * flops.tensor_16_bit},
      {figure::fp16, teracycles * flops.tensor_16_bit},
      {figure::tf32, teracycles * flops.tensor_16_bit / 2},
      {figure::fp32, teracycles * flops.fp32},
      {figure::memory, 2e-6 * property("memory_clock_khz") * property("memory_bus_bits") / 8},
      {figure::host_transfer, gb_per_s(gpu.best_pcie)}};
  std::erase_if(limits, [](const auto& limit) { return limit.second == 0; });
  return limits;
}

double gb_per_s(const PcieLink& link) {
  const double per_lane =
      link.generation < 3 ? 0.25 * link.generation : std::ldexp(128.0 / 130, link.generation - 3);
  return per_lane * link.width;
}

}  // namespace gputrain
