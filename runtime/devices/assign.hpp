// The second half of placement, a pure function: ranks and their shares of the batch.
#pragma once

#include <gputrain/devices.hpp>

#include <span>

#include "runtime/config/settings.hpp"
#include "runtime/devices/task_devices.hpp"

namespace gputrain {

// With `shares: auto`, `measured_speeds` has one figure per rank; without them the shares are provisional.
// Throws InputError if the batch cannot be shared as asked.
Plan assign_ranks(const Settings& settings, std::span<const TaskDevices> tasks,
                  std::span<const double> measured_speeds = {});

// What a rank holds beside its tensors: the context, the libraries' kernels, graphs and NCCL's buffers.
constexpr std::int64_t rank_overhead_mib = 1280;

// One rank's part of devices.memory_limit, if there is one.
std::optional<std::int64_t> rank_memory_limit_mib(const DeviceSettings& settings, const Gpu& gpu);

std::vector<int> batches_of(const Plan& plan);

// Whole parts of `total` in proportion to `weights`, none below `least`.
std::vector<int> apportion(int total, std::span<const double> weights, int least);

}  // namespace gputrain
