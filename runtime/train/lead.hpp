// The leader's side of a run: check everything, have the workers started, and record what they report.
#pragma once

#include "runtime/cluster/team.hpp"

namespace gputrain {

Summary lead(Team& team, const Settings& settings, const TrainOptions& options, const Stopwatch& since_start);

}  // namespace gputrain
