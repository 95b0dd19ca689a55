// The gputrain command: flags in, a call to the library, and an exit code out.
#include <CLI/CLI.hpp>
#include <gputrain/gputrain.hpp>

#include <iostream>

#include "runtime/bench/bench.hpp"
#include "runtime/config/settings.hpp"
#include "runtime/report/console.hpp"
#include "runtime/report/describe.hpp"
#include "runtime/support/build_info.hpp"
#include "runtime/support/json.hpp"
#include "runtime/support/text.hpp"

namespace gputrain {
namespace {

enum ExitCode { done = 0, run_failed = 1, bad_input = 2, no_devices = 3 };

struct Flags {
  std::optional<std::string> config, gpus, cpu, exclude, output, inventory;
  std::vector<std::string> changes;
  bool overwrite = false, json = false, dry_run = false;
};

void add_common_flags(CLI::App& app, Flags& flags) {
  app.add_option("--config", flags.config, "The run's YAML file")->type_name("FILE");
  auto* gpus = app.add_option("--gpus", flags.gpus,
                              "nvidia-smi's numbers (1,2 or 1-3), cuda:0, GPU-8932f9, pci:03:00.0, "
                              "name:A100, pool:NAME, all, auto, auto:2");
  gpus->type_name("LIST");
  app.add_option("--cpu", flags.cpu, "Train on this many CPU ranks instead")->type_name("N")->excludes(gpus);
  app.add_option("--exclude", flags.exclude, "GPUs to keep off")->type_name("LIST");

  app.add_option("--set", flags.changes, "Change a config key, as in train.epochs=3")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);

  app.add_flag("--json", flags.json, "Print the result as JSON");
}

void add_training_flags(CLI::App& app, Flags& flags) {
  add_common_flags(app, flags);
  app.add_option("--output", flags.output, "The run folder; by default a new one under runs/")
      ->type_name("DIR");
  app.add_flag("--overwrite", flags.overwrite, "Replace the run that the folder holds");
  auto* dry_run =
      app.add_flag("--dry-run", flags.dry_run, "Print which rank would use which GPU, and start nothing");
  app.add_option("--inventory", flags.inventory,
                 "Plan for the machine that `gputrain devices --json` described")
      ->type_name("FILE")
      ->needs(dry_run);
}

Config with_flags(Config config, const Flags& flags) {
  for (const std::string& change : flags.changes) {
    const std::size_t equals = change.find('=');
    if (equals == std::string::npos || trimmed(change.substr(equals + 1)).empty())
      throw InputError("--set " + printable(change) +
                       " has no value\nwrite it like --set train.epochs=3; null restores a default");
    config.set(change.substr(0, equals), change.substr(equals + 1), "--set");
  }
  if (flags.gpus) config.set_text("devices.gpus", *flags.gpus, "--gpus").set("devices.cpu", "null");
  if (flags.cpu) config.set_text("devices.cpu", *flags.cpu, "--cpu").set("devices.gpus", "null");
  if (flags.exclude) {
    // Added to the config's, since one more exclusion must never widen the pool.
    std::string selectors = *flags.exclude;
    for (const std::string& selector : read_settings(config).devices.exclude) selectors += "," + selector;
    config.set_text("devices.exclude", selectors, "--exclude");
  }
  if (flags.output) config.set_text("output.dir", *flags.output, "--output");
  return config;
}

template <class Result>
void print(const Result& result, const Flags& flags) {
  std::cout << (flags.json ? to_json(result) + "\n" : describe(result)) << std::flush;
  if (!std::cout) throw RunError("cannot write the result to stdout");
}

Summary train_with_console(const Config& config, const Flags& flags) {
  Console console;
  const auto show = [&](const Event& event) {
    std::visit([&](const auto& body) { console.show(body); }, event);
  };
  return train(config, {.on_event = show, .overwrite = flags.overwrite});
}

BenchResults bench_with_notes(const Flags& flags) {
  std::vector<Workload> workloads = flags.config
                                        ? std::vector<Workload>{{*flags.config, Config::load(*flags.config)}}
                                        : builtin_workloads();
  for (Workload& workload : workloads) workload.config = with_flags(workload.config, flags);
  return bench(workloads, [](const std::string& note) { std::cerr << printable(note) << '\n'; });
}

std::string version_text() {
  const std::string kind = build::cuda_major == 0 ? "CPU-only" : "CUDA " + std::to_string(build::cuda_major);
  return std::string("gputrain ") + build::version + " (" + kind + ")";
}

void run(int argc, char** argv, Flags& flags) {
  CLI::App app("Trains a neural network on exactly the GPUs that you list.", "gputrain");
  app.set_version_flag("--version", version_text());
  add_training_flags(app, flags);
  CLI::App* list_devices =
      app.add_subcommand("devices", "Show the GPUs, their numbers, and which can be trained on");
  list_devices->add_flag("--json", flags.json, "Print an inventory, with more properties");
  list_devices->add_option("--inventory", flags.inventory, "Show a saved inventory instead")
      ->type_name("FILE");
  CLI::App* benchmark =
      app.add_subcommand("bench", "Time the selected GPUs, and the built-in models or --config on them");
  add_common_flags(*benchmark, flags);
  benchmark->excludes(app.get_option("--dry-run"));
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    app.exit(help);
    return;
  } catch (const CLI::ParseError& error) {
    throw InputError(std::string(error.what()) +
                     "\nsee gputrain --help; a list has commas and no spaces, as in --gpus 1,2");
  }

  if (list_devices->parsed())
    return print(flags.inventory ? load_inventory(*flags.inventory) : devices(), flags);
  if (benchmark->parsed()) return print(bench_with_notes(flags), flags);
  if (!flags.config)
    throw InputError("no config was given\ntry gputrain --config run.yaml, or gputrain --help");
  const Config config = with_flags(Config::load(*flags.config), flags);
  if (flags.dry_run)
    return print(flags.inventory ? plan(config, load_inventory(*flags.inventory)) : plan(config), flags);
  print(train_with_console(config, flags), flags);
}

int fail(const std::exception& error, const Flags& flags) {
  const char* indent = "error: ";
  for (const std::string& line : split(error.what(), '\n'))
    std::cerr << std::exchange(indent, "  ") << printable(line) << '\n';
  if (flags.json) std::cout << json_text({{"status", "failed"}, {"error", error.what()}}, 2) << '\n';
  if (dynamic_cast<const InputError*>(&error) != nullptr) return bad_input;
  return dynamic_cast<const DeviceError*>(&error) != nullptr ? no_devices : run_failed;
}

}  // namespace
}  // namespace gputrain

int main(int argc, char** argv) {
  gputrain::Flags flags;
  try {
    gputrain::run(argc, argv, flags);
    return gputrain::done;
  } catch (const std::exception& error) {
    return gputrain::fail(error, flags);
  }
}
