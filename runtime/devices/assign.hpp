// The second stage of placement: turns the GPUs that each task selected into ranks, and divides the batch
// among them. These functions are pure.
#pragma once

#include <gputrain/devices.hpp>

#include <span>

#include "runtime/config/settings.hpp"
#include "runtime/devices/select.hpp"

namespace gputrain {

// Builds the plan of a run. With `shares: auto`, `measured_speeds` holds each rank's samples per unit of
// time; while it is empty, the shares come from nominal speeds. Throws InputError if the batch cannot be
// divided as configured.
Plan assign_ranks(const Settings& settings, std::span<const TaskDevices> tasks,
                  std::span<const double> measured_speeds = {});

// The GPU memory that a rank uses besides its tensors: the CUDA context, library kernels, CUDA graphs and
// NCCL's buffers.
constexpr std::int64_t rank_overhead_mib = 1280;

// Returns one rank's part of devices.memory_limit, or nothing if no limit is set.
std::optional<std::int64_t> rank_memory_limit_mib(const DeviceSettings& settings, const Gpu& gpu);

// Returns what is left for one rank's tensors, if the run has `usable_mib` of the GPU.
std::int64_t tensor_room_mib(const DeviceSettings& settings, const Gpu& gpu, std::int64_t usable_mib);

// Returns each rank's batch size, in rank order.
std::vector<int> batches_of(const Plan& plan);

}  // namespace gputrain
