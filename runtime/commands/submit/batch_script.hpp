// The text of the batch script that `gputrain submit` writes.
#pragma once

#include <string>
#include <vector>

#include "runtime/base/files.hpp"

namespace gputrain {

struct BatchRun {
  fs::path folder;
  std::vector<std::string> arguments;  // of gputrain, but for --output
};

struct BatchJob {
  std::string name;
  int nodes = 1, gpus_per_node = 0, cpus_per_node = 1;
  std::vector<std::string> site_options;  // for sbatch; they beat ours
  fs::path program, working_folder;
  std::vector<BatchRun> runs;
  bool is_array = false;
};

// What follows the last of these sbatch options, like "--time" or "-t", if there is one.
std::optional<std::string> option_value(const std::vector<std::string>& options,
                                        const std::vector<std::string>& names);

// Throws InputError for an option that a script cannot hold.
std::string batch_script(const BatchJob& job);

}  // namespace gputrain
