// The command line, parsed.
#pragma once

#include <gputrain/gputrain.hpp>

#include "runtime/commands/submit/submit.hpp"

namespace gputrain {

struct Flags {
  enum Command {
    train,
    devices,
    bench,
    submit,
    eval,
    predict,
    export_model,
    answered
  };  // the last for --help and --version

  Command command = train;
  std::optional<std::string> config, gpus, cpu, exclude, output, inventory;
  std::string run;
  std::optional<std::string> data, targets;
  std::optional<int> top;
  std::vector<std::string> changes, inputs;
  bool json = false, dry_run = false, print = false;
  TrainOptions options;
  SubmitRequest request;
};

// Fills in `flags` as far as it gets. Throws InputError.
void parse_flags(int argc, char** argv, Flags& flags);

// With what the flags change.
Config with_flags(Config config, const Flags& flags);

}  // namespace gputrain
