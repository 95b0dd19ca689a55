// Says what would help a step that does not fit in memory.
#pragma once

#include "runtime/run/memory_plan.hpp"

namespace gputrain {

// Returns the message for a run that cannot fit whatever its kernels take, or nothing if it may. `fitted` is
// what fit_to_memory has made of `stated`.
std::optional<std::string> explain_misfit(const Settings& stated, const Settings& fitted,
                                          const DataDescription& data, const Plan& plan);

// Returns the message for a step that its device has refused. `room` is a clause that says how much memory
// there is.
std::string explain(const nn::OutOfMemory& error, const nn::Recipe& recipe, const std::string& room);

}  // namespace gputrain
