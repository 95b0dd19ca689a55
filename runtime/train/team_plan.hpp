// --dry-run for a run of any number of tasks.
#pragma once

#include <gputrain/train.hpp>

namespace gputrain {

// The tasks meet as for training. Only the leader gets the plan.
std::optional<Plan> team_plan(const Config& config, const TrainOptions& options);

}  // namespace gputrain
