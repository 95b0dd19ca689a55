// Generates the Slurm batch script of `gputrain submit`.
#pragma once

#include <string>
#include <vector>

#include "runtime/base/files.hpp"

namespace gputrain {

// One training run of a job. A job array has one run per element.
struct BatchRun {
  fs::path folder;
  std::vector<std::string> arguments;  // The arguments of gputrain, except for --output.
  int element = 0;                     // Its index in a job array.
};

struct BatchJob {
  std::string name;
  int nodes = 1, gpus_per_node = 0, cpus_per_node = 1;
  std::vector<std::string> user_options;  // The user's sbatch options, which override the generated ones.
  fs::path program, working_folder;
  std::vector<BatchRun> runs;
  bool is_array = false;
};

// Returns the value of the last option that has one of the names, such as {"--time", "-t"}.
std::optional<std::string> find_option_value(const std::vector<std::string>& options,
                                             const std::vector<std::string>& names);

// Returns the script. Throws InputError if an option contains a control character.
std::string batch_script(const BatchJob& job);

}  // namespace gputrain
