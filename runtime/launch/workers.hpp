// Starts one worker per rank and watches over them until they end.
#pragma once

#include <gputrain/devices.hpp>

#include <functional>

#include "runtime/launch/messages.hpp"

namespace gputrain {

// `job` is what all ranks have in common. Returns each rank's outcome. Throws RunError with the first cause
// of a failure; no worker is left either way.
std::vector<Outcome> run_workers(const Plan& plan, const DeviceSettings& settings, Job job,
                                 const SharedMemory& samples,
                                 const std::function<void(const Report&)>& on_report);

}  // namespace gputrain
