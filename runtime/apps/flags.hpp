// Parses the command line.
#pragma once

#include <gputrain/gputrain.hpp>

#include "runtime/commands/submit/submit.hpp"

namespace gputrain {

struct Flags {
  // `none` means that --help or --version has been answered, and nothing is left to do.
  enum Command { train, devices, bench, submit, eval, predict, export_model, model, none };

  Command command = train;
  std::optional<std::string> config, gpus, cpu, exclude, output, inventory;
  std::string
      run;  // A run folder or a weights file. For `model`, it may also be the name of a built-in model.
  std::optional<std::string> data, targets;
  std::optional<int> top, emulated_ranks;
  double link_gb_per_s = 0;
  std::vector<std::string> changes;  // The values of --set.
  std::vector<std::string> inputs;
  bool json = false, dry_run = false, print = false, scaling = false;
  TrainOptions options;
  SubmitRequest request;
};

// Throws InputError. `flags` then holds what was parsed before the error, so that --json still applies to it.
void parse_flags(int argc, char** argv, Flags& flags);

// Returns the config with the changes that --set, --gpus and the other flags make.
Config with_flags(Config config, const Flags& flags);

}  // namespace gputrain
