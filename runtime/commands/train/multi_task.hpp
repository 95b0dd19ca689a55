// The operations other than training that all tasks of a run take part in.
#pragma once

#include <gputrain/errors.hpp>
#include <gputrain/train.hpp>

namespace gputrain {

// Connects the tasks as for training, and plans the run. Only task 0 gets the plan.
std::optional<Plan> plan_with_tasks(const Config& config, const TrainOptions& options);

// Tells the other tasks that this task's config is invalid, so that they do not wait for it until their
// timeout. It tries to connect for a few seconds only. If the coordinator reports the error, an agent throws
// it as Relayed.
void fail_together(const InputError& error, const std::optional<std::filesystem::path>& output_dir,
                   const TrainOptions& options);

}  // namespace gputrain
