// Computes a GPU's theoretical peaks, which `gputrain bench` shows beside what it measures.
#include "runtime/devices/peaks.hpp"

#include "runtime/commands/bench/bench.hpp"

namespace gputrain {
namespace {

// Floating-point operations per multiprocessor and clock cycle. The keys are compute capabilities, such as 86
// for 8.6. A tensor core rate of 0 is unknown, or differs between GeForce and professional cards, so no peak
// is reported.
struct FlopsPerCycle {
  int fp32 = 0, tensor_16_bit = 0;
};

const std::map<int, FlopsPerCycle> flops_by_capability{
    {75, {128}}, {80, {128, 2048}}, {86, {256}}, {89, {256}}, {90, {256, 4096}}, {100, {256}}, {120, {256}}};

}  // namespace

std::map<std::string, double> peaks_of(const Gpu& gpu) {
  const auto property = [&](const char* name) {
    return gpu.properties.contains(name) ? static_cast<double>(gpu.properties.at(name)) : 0;
  };
  const FlopsPerCycle flops = flops_by_capability.contains(gpu.compute_capability)
                                  ? flops_by_capability.at(gpu.compute_capability)
                                  : FlopsPerCycle{};
  const double teracycles = 1e-6 * gpu.multiprocessors * gpu.clock_mhz;
  std::map<std::string, double> limits{
      {peak::bf16, teracycles * flops.tensor_16_bit},
      {peak::fp16, teracycles * flops.tensor_16_bit},
      {peak::tf32, teracycles * flops.tensor_16_bit / 2},
      {peak::fp32, teracycles * flops.fp32},
      {peak::memory, 2e-6 * property("memory_clock_khz") * property("memory_bus_bits") / 8},
      {peak::host_transfer, gb_per_s(gpu.best_pcie)}};
  std::erase_if(limits, [](const auto& limit) { return limit.second == 0; });
  return limits;
}

}  // namespace gputrain
