// Asks the driver about GPUs that `devices` has listed before. Both functions run gputrain-probe.
#pragma once

#include <gputrain/devices.hpp>

namespace gputrain {

// Updates each GPU's use and errors by its UUID, without starting CUDA on any. The numbers, and which GPUs
// the mask allows, stay as they were, although CUDA counts anew when it loses a GPU. Throws DeviceError.
void refresh(Inventory& inventory);

// Has a new process open the GPU and use it briefly. Returns why that failed, or nothing.
std::optional<std::string> find_fault(const Gpu& gpu, double timeout_s);

}  // namespace gputrain
