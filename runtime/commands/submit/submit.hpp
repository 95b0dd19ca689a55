// `gputrain submit`: checks a config, saves a resolved copy of it in the run folder, and submits a batch
// script that trains on the copy.
#pragma once

#include <gputrain/train.hpp>

namespace gputrain {

struct SubmitRequest {
  int nodes = 1;
  std::optional<int> gpus_per_node;
  std::vector<std::string> sweeps;  // Each has the form KEY=A,B,C.
  std::vector<std::string> sbatch_options;
  std::vector<std::string> config_flags;  // The command line's flags that changed the config, such as --set.
  TrainOptions options;
};

struct Submission {
  std::string job_id, log;
  std::filesystem::path script;
  std::vector<std::filesystem::path> folders;  // One run folder per sweep point.
};

Submission submit(const Config& config, const SubmitRequest& request);

// Returns the batch script without submitting it. It reads no data and writes no files, so the script refers
// to the original config file.
std::string preview_script(const Config& config, const SubmitRequest& request);

std::string to_json(const Submission& submission);
std::string describe(const Submission& submission);

}  // namespace gputrain
