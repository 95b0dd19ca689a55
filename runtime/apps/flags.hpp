// Parses the command line.
#pragma once

#include <gputrain/gputrain.hpp>

#include "runtime/commands/submit/submit.hpp"

namespace gputrain {

struct Flags {
  std::string command = "train";  // It is empty once --help or --version has been answered.
  std::optional<std::string> config, gpus, cpu, exclude, wait, output, inventory;
  // A run folder, a weights file or a published model. It may also be the name of a built-in model for
  // `model`, and is the tokenizer's source for `tokenize`.
  std::string run;
  std::optional<std::string> data, targets, hub_folder, prompt, prompts;
  std::optional<int> top, emulated_ranks;
  int ranks_per_run = 1;
  double link_gb_per_s = 0;
  std::vector<std::string> changes;  // The values of --set.
  std::vector<std::string> inputs;
  bool json = false, dry_run = false, print = false, scaling = false, adapter = false;
  std::string export_type = "fp32";
  GenerateOptions generation;
  TrainOptions options;
  SubmitRequest request;
};

// Throws InputError. `flags` then holds what was parsed before the error, so that --json still applies to it.
void parse_flags(int argc, char** argv, Flags& flags);

// Returns the config with the changes that --set, --gpus and the other flags make.
Config with_flags(const Config& original, const Flags& flags);

}  // namespace gputrain
