// The run's side of `gputrain move`. A request is a file in the run folder, so only who may write there can
// ask, and from any machine that shares the folder.
#pragma once

#include "runtime/base/files.hpp"
#include "runtime/base/task_result.hpp"

namespace gputrain {

// Returns the files of the requests that await an answer. Each holds a list of GPUs.
std::vector<fs::path> list_move_requests(const fs::path& folder);

// Replaces a request by its answer, whose text is a GpuChange as JSON if the run has moved. It throws
// nothing, since the run goes on whether the answer arrives or not.
void answer_move_request(const fs::path& request, const TaskResult& answer);

}  // namespace gputrain
