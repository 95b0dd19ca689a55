// gputrain submit: checks a config, freezes it, and hands a batch script for it to Slurm.
#pragma once

#include <gputrain/train.hpp>

namespace gputrain {

struct SubmitRequest {
  int nodes = 1;
  std::optional<int> gpus_per_node;
  std::vector<std::string> sweeps;  // each KEY=A,B,C
  std::vector<std::string> sbatch_options;
  std::vector<std::string> config_flags;  // that made the config out of its file
  TrainOptions options;
};

struct Submission {
  std::string job_id, log;
  std::filesystem::path script;
  std::vector<std::filesystem::path> folders;
};

Submission submit(const Config& config, const SubmitRequest& request);

// Reads no data and writes nothing, so its runs read the config where it is.
std::string preview_script(const Config& config, const SubmitRequest& request);

// At the commas that no bracket or quote encloses.
std::vector<std::string> split_values(std::string_view list);

std::string to_json(const Submission& submission);
std::string describe(const Submission& submission);

}  // namespace gputrain
