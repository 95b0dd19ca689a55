// Explains why a run was slow, by rules that depend only on what its ranks measured.
#pragma once

#include <gputrain/train.hpp>

#include <span>

#include "runtime/comm/messages.hpp"

namespace gputrain {

// Returns the step time by phase of the rank that waited longest for the others.
StepSplit split_of_run(std::span<const WorkerResult> outcomes);

// `outcomes` has one entry per rank. Returns no findings for a healthy run, or for one that is too short to
// judge.
std::vector<Finding> diagnose(const Plan& plan, std::span<const WorkerResult> outcomes, int cpu_cores,
                              nn::DType exchange = nn::DType::f32);

}  // namespace gputrain
