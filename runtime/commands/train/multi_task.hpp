// What the tasks of a run do together besides training.
#pragma once

#include <gputrain/errors.hpp>
#include <gputrain/train.hpp>

namespace gputrain {

// The tasks meet as for training. Only the leader gets the plan.
std::optional<Plan> plan_with_tasks(const Config& config, const TrainOptions& options);

// For a task whose config is no use, so that the others do not wait for it. It looks for them only briefly,
// and throws the error as relayed if the leader has taken it up.
void fail_together(const InputError& error, const std::optional<std::filesystem::path>& output_dir,
                   const TrainOptions& options);

}  // namespace gputrain
