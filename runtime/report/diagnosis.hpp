// Why a run was slow: pure rules over what its ranks measured.
#pragma once

#include <gputrain/train.hpp>

#include <span>

#include "runtime/comm/messages.hpp"

namespace gputrain {

StepSplit split_of_run(std::span<const Outcome> outcomes);

// Empty for a healthy run, and for one too short to judge.
std::vector<Finding> diagnose(const Plan& plan, std::span<const Outcome> outcomes, int cpu_cores);

}  // namespace gputrain
