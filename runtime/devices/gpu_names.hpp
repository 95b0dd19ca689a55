// Formats and compares the identifiers of GPUs and ranks.
#pragma once

#include <fmt/ranges.h>
#include <gputrain/devices.hpp>

#include "runtime/base/text.hpp"

namespace gputrain {

inline std::string pci_address(unsigned domain, unsigned bus, unsigned device, unsigned function = 0) {
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", domain, bus, device, function);
}

// Compares UUIDs without their prefixes, since CUDA does not say whether "GPU-" or "MIG-" applies.
inline bool same_uuid(std::string_view a, std::string_view b) {
  return a.size() > 4 && b.size() > 4 && a.substr(4) == b.substr(4);
}

inline bool is_mig_slice(const Gpu& gpu) { return gpu.uuid.starts_with("MIG-"); }

inline std::string short_uuid(const Gpu& gpu) { return printable(gpu.uuid.substr(0, 12)); }

// Formats the compute capability 86 as "8.6".
inline std::string capability_text(int capability) {
  return fmt::format("{}.{}", capability / 10, capability % 10);
}

// Returns a name for messages, such as "GPU 0 (NVIDIA A100)".
inline std::string label(const Gpu& gpu) {
  return gpu.name.empty() ? fmt::format("GPU {}", gpu.index)
                          : fmt::format("GPU {} ({})", gpu.index, printable(gpu.name));
}

// Returns "GPU 1" or "GPUs 1,2".
inline std::string name_gpus(const std::vector<int>& numbers) {
  return fmt::format("GPU{} {}", numbers.size() == 1 ? "" : "s", fmt::join(numbers, ","));
}

// Returns a name for messages, such as "rank 1 on GPU 2 (NVIDIA A100) of node7".
inline std::string label(const RankPlan& rank) {
  return fmt::format("rank {} on {} of {}", rank.rank, rank.gpu ? label(*rank.gpu) : "the CPU",
                     printable(rank.host));
}

}  // namespace gputrain
