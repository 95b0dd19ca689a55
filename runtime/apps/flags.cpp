#include "runtime/apps/flags.hpp"

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include "runtime/base/text.hpp"
#include "runtime/config/settings.hpp"
#include "runtime/os/helpers.hpp"
#include "runtime/run/run_folder.hpp"
#include "runtime/yaml/node.hpp"

namespace gputrain {
namespace {

// This help omits which flags need or exclude each other. An error message says so when it matters.
class PlainHelp : public CLI::Formatter {
 public:
  std::string make_option_opts(const CLI::Option* option) const override {
    const bool takes_value = option->get_items_expected_max() > 0 && !option->get_positional();
    return (takes_value ? " " + option->get_type_name() : "") + (option->get_required() ? " (required)" : "");
  }
};

// `type` stands for the value in the help, as FILE does. A positional argument has none.
CLI::Option* add_value(CLI::App& app, const std::string& name, const std::string& type, auto& value,
                       const std::string& help) {
  return app.add_option(name, value, help)->type_name(type);
}

CLI::Option* add_count(CLI::App& app, const std::string& name, auto& value, int least,
                       const std::string& help) {
  return add_value(app, name, "N", value, help)->check(CLI::Range(least, 4096).description(""));
}

void add_common_flags(CLI::App& app, Flags& flags) {
  add_value(app, "--set", "KEY=VALUE", flags.changes, "Change a config key, as in train.epochs=3")
      ->allow_extra_args(false);
  app.add_flag("--json", flags.json, "Print the result as JSON");
}

void add_config_flags(CLI::App& app, Flags& flags) {
  add_value(app, "--config", "FILE", flags.config, "The run's YAML file");
  add_common_flags(app, flags);
}

void add_device_flags(CLI::App& app, Flags& flags) {
  auto* gpus = add_value(app, "--gpus", "LIST", flags.gpus,
                         "nvidia-smi's numbers (1,2 or 1-3), cuda:0, GPU-8932f9, pci:03:00.0, "
                         "name:A100, pool:NAME, all, auto, auto:2, auto:2-4");
  add_value(app, "--cpu", "N", flags.cpu, "Use this many CPU ranks instead")->excludes(gpus);
  add_value(app, "--exclude", "LIST", flags.exclude, "GPUs to keep off");
}

void add_wait_flag(CLI::App& app, Flags& flags) {
  const auto set = [&flags](const CLI::results_t& time) {
    flags.wait = time.empty() || time.front().empty() ? "true" : time.front();
    return true;
  };
  app.add_option("--wait", set, "Queue until the GPUs are free, for at most a time like 2h")
      ->type_name("[TIME]")
      ->expected(0, 1);
}

void add_folder_flags(CLI::App& app, Flags& flags) {
  add_value(app, "--output", "DIR", flags.output, "The run folder; by default a new one under runs/");
  auto* overwrite =
      app.add_flag("--overwrite", flags.options.overwrite, "Replace the run that the folder holds");
  app.add_flag("--resume", flags.options.resume, "Continue it from its newest checkpoint")
      ->excludes(overwrite);
  add_count(app, "--max-restarts", flags.options.max_restarts, 0,
            "Resume up to this often after a crash or a hang");
}

void add_overwrite_flag(CLI::App& app, Flags& flags) {
  app.add_flag("--overwrite", flags.options.overwrite, "Replace a file that is not what this command writes");
}

void add_training_flags(CLI::App& app, Flags& flags) {
  add_config_flags(app, flags);
  add_device_flags(app, flags);
  add_wait_flag(app, flags);
  add_folder_flags(app, flags);
  auto* dry_run =
      app.add_flag("--dry-run", flags.dry_run, "Print which rank would use which GPU, and start nothing");
  add_value(app, "--inventory", "FILE", flags.inventory,
            "Plan for the machine that `gputrain devices --json` described")
      ->needs(dry_run);

  Tasks& tasks = flags.options.tasks;
  tasks.join_launcher = true;
  auto* standalone = app.add_flag_callback(
      "--standalone", [&] { tasks.join_launcher = false; },
      "Do not join the other tasks of srun, mpirun or torchrun");
  auto* nodes = add_count(app, "--nodes", tasks.nodes, 1, "Join so many hosts, each started by hand")
                    ->excludes(standalone);
  auto* node_rank =
      add_count(app, "--node-rank", tasks.node_rank, 0, "Which of them this is, from 0")->needs(nodes);
  auto* rendezvous =
      add_value(app, "--rendezvous", "HOST:PORT", tasks.rendezvous, "Where node 0 listens for the others")
          ->excludes(standalone);
  nodes->needs(node_rank, rendezvous);
}

void add_bench_flags(CLI::App& app, Flags& flags) {
  add_config_flags(app, flags);
  add_device_flags(app, flags);
  auto* scaling =
      app.add_flag("--scaling", flags.scaling, "Time the config's step on 1, 2, 4, ... of the GPUs together")
          ->needs("--config");
  auto* emulate = add_count(app, "--emulate", flags.emulated_ranks, 1,
                            "Estimate that on one GPU, for up to so many ranks")
                      ->needs(scaling);
  auto* link = add_value(app, "--link", "GB_PER_S", flags.link_gb_per_s,
                         "The emulated link: 300 for NVLink, 20 for PCIe 4, 10 for 100 Gb/s")
                   ->check(CLI::Range(0.01, 1e5).description(""))
                   ->needs(emulate);
  emulate->needs(link);
}

CLI::Option* add_sweep_flag(CLI::App& app, Flags& flags, const std::string& help) {
  return add_value(app, "--sweep", "KEY=A,B,C", flags.request.sweeps, help)->allow_extra_args(false);
}

void add_submit_flags(CLI::App& app, Flags& flags) {
  add_config_flags(app, flags);
  add_count(app, "--nodes", flags.request.nodes, 1, "How many nodes; 1 by default");
  auto* gpus = add_count(app, "--gpus-per-node", flags.request.gpus_per_node, 1,
                         "How many GPUs on each; 1 by default");
  add_value(app, "--cpu", "N", flags.cpu, "So many CPU ranks on each instead")->excludes(gpus);
  add_folder_flags(app, flags);
  add_sweep_flag(app, flags, "An array, with a run for each value");
  app.add_flag("--print", flags.print, "Print a batch script, and submit nothing")->excludes("--json");
  app.footer("Options after -- go to sbatch, as in -- --partition=gpu --time=4:00:00");
}

CLI::App& add_command(CLI::App& app, const std::string& name, const std::string& help, Flags& flags) {
  CLI::App& added = *app.add_subcommand(name, help)->excludes(app.get_option("--dry-run"));
  return *added.callback([&flags, name] { flags.command = name; });
}

void add_sweep_commands(CLI::App& app, Flags& flags) {
  CLI::App& sweep =
      add_command(app, "sweep", "Train every combination of some settings, sharing out the GPUs", flags);
  add_config_flags(sweep, flags);
  add_sweep_flag(sweep, flags, "A run for each value; give it again for each further key")->required();
  add_device_flags(sweep, flags);
  add_wait_flag(sweep, flags);
  add_count(sweep, "--ranks-per-run", flags.ranks_per_run, 1,
            "The GPUs or CPU ranks of each run; 1 by default");
  add_folder_flags(sweep, flags);
  CLI::App& compare =
      add_command(app, "compare", "List runs best first, with the settings that differ", flags);
  add_value(compare, "RUN", "", flags.inputs, "Run folders, or a sweep's folder")->required();
  add_value(compare, "--html", "FILE", flags.output, "Write a page with the curves overlaid");
  add_overwrite_flag(compare, flags);
  compare.add_flag("--json", flags.json, "Print the result as JSON");
}

void add_generation_flags(CLI::App& app, Flags& flags) {
  GenerateOptions& options = flags.generation;
  add_value(app, "--prompt", "TEXT", flags.prompt, "The text to continue");
  add_value(app, "--prompts", "FILE", flags.prompts, "A prompt on each line, or JSON Lines of conversations");
  app.add_flag("--chat", options.chat, "Answer the prompt as a user's message");
  add_value(app, "--max-tokens", "N", options.max_tokens, "Stop after so many; 128 by default");
  add_value(app, "--temperature", "T", options.temperature,
            "Draw at random; 0, the default, takes the likeliest token");
  add_value(app, "--top-k", "K", options.top_k, "Draw only from the K likeliest tokens");
  add_value(app, "--top-p", "P", options.top_p,
            "Draw only from the likeliest tokens whose probabilities add up to P");
  add_value(app, "--seed", "S", options.seed, "For the random draws; 0 by default")
      ->check(CLI::Range(0.0, 0x1p64).description(""));
}

void add_inference_commands(CLI::App& app, Flags& flags) {
  const auto add = [&](const std::string& name, const char* help) -> CLI::App& {
    CLI::App& added = add_command(app, name, help, flags);
    add_value(added, "RUN", "", flags.run,
              "A weights file, a run folder for its best weights, or hf:OWNER/NAME")
        ->required();
    add_common_flags(added, flags);
    if (name != "export") add_device_flags(added, flags);
    return added;
  };
  CLI::App& eval = add("eval", "Score a model, on its validation set or other data");
  auto* data = add_value(eval, "--data", "PATH", flags.data,
                         "A folder, table or array like the training data, or a config");
  add_value(eval, "--targets", "PATH", flags.targets,
            "The labels or values of a .npy file, or the folder of masks")
      ->needs(data);
  CLI::App& predict = add("predict", "Apply a model to pictures, a table or an array");
  add_value(predict, "INPUT", "", flags.inputs, "Pictures and folders of them, or one table or .npy file")
      ->required();
  add_count(predict, "--top", flags.top, 1, "Give the N likeliest classes");
  add_value(predict, "--output", "FILE", flags.output,
            "A .csv, .json or .npy file; for masks, a .png or a folder");
  add_overwrite_flag(predict, flags);
  add_generation_flags(add("generate", "Continue a prompt with a language model"), flags);
  CLI::App& export_model = add("export", "Write a model in another format");
  auto* onnx = add_value(export_model, "--onnx", "FILE", flags.output, "An ONNX file");
  auto* hub =
      add_value(export_model, "--hf", "DIR", flags.hub_folder, "A folder that transformers or timm loads")
          ->excludes(onnx);
  export_model.add_flag("--adapter", flags.adapter, "Write only the adapter there, for PEFT")->needs(hub);
  add_value(export_model, "--dtype", "", flags.export_type,
            "The type of its weights; bf16 takes half the space")
      ->check(CLI::IsMember({"fp32", "bf16"}, CLI::ignore_case))
      ->needs(hub);
  add_overwrite_flag(export_model, flags);
}

void add_tokenize_flags(CLI::App& app, Flags& flags) {
  add_value(app, "FILE", "", flags.inputs, ".txt, .jsonl, .json or .parquet files, or folders of them")
      ->required();
  add_value(app, "--tokenizer", "SOURCE", flags.run,
            "A model that has one, such as hf:openai-community/gpt2, or bytes")
      ->required();
  add_value(app, "--output", "FILE", flags.output, "A .npy file for data.format: tokens");
  add_overwrite_flag(app, flags);
  add_common_flags(app, flags);
}

// A command builds its config with Config::set, a name that means nothing to its user.
// NOLINTNEXTLINE(misc-no-recursion): the parser limits the depth
void credit_to_command_line(Node& node) {
  if (node.origin == "Config::set") node.origin = "the command line";
  std::ranges::for_each(node.children, credit_to_command_line);
}

// The worker is asked for the versions, since only it loads NVIDIA's libraries.
std::string version_text() {
  Command worker = helper_command("gputrain-worker");
  worker.arguments.emplace_back("--libraries");
  const std::string libraries =
      output_of(worker, Environment(), 60).value_or("gputrain-worker does not answer");
  const std::string_view missing = build::missing_libraries;
  return fmt::format("gputrain {} ({}){}{}", build::version, trimmed(libraries),
                     missing.empty() ? "" : ", built without ", missing);
}

}  // namespace

void parse_flags(int argc, char** argv, Flags& flags) {
  CLI::App app("Trains a neural network on exactly the GPUs that you list.", "gputrain");
  app.formatter(std::make_shared<PlainHelp>());
  app.set_version_flag("--version", version_text);
  app.require_subcommand(0, 1);
  add_training_flags(app, flags);
  CLI::App& move = add_command(app, "move", "Have a run that is training go on with other GPUs", flags);
  add_value(move, "RUN", "", flags.run, "Its folder")->required();
  add_value(move, "--gpus", "LIST", flags.gpus, "The GPUs to go on with, as for a new run")->required();
  move.add_flag("--json", flags.json, "Print the result as JSON");
  CLI::App& devices =
      add_command(app, "devices", "Show the GPUs, their numbers, and which can be trained on", flags);
  devices.add_flag("--json", flags.json, "Print an inventory, with more properties");
  add_value(devices, "--inventory", "FILE", flags.inventory, "Show a saved inventory instead");
  add_bench_flags(
      add_command(app, "bench", "Time the selected GPUs, and the built-in models or --config on them", flags),
      flags);
  add_submit_flags(add_command(app, "submit", "Check a config, and run it as a Slurm job", flags), flags);

  add_sweep_commands(app, flags);
  add_inference_commands(app, flags);
  add_tokenize_flags(add_command(app, "tokenize", "Turn text into tokens", flags), flags);
  CLI::App& model = add_command(app, "model", "List a model's layers and tensors", flags);
  add_config_flags(model, flags);
  add_device_flags(model, flags);
  add_value(model, "--inventory", "FILE", flags.inventory,
            "Say whether the step fits on the machine that this describes")
      ->needs("--config");
  add_value(model, "MODEL", "", flags.run, "The name of a built-in model, a run folder or a weights file")
      ->excludes("--config");

  app.footer("`gputrain train ...` is the same as `gputrain ...`.");
  if (argc > 1 && std::string_view(argv[1]) == "train") {
    --argc;
    ++argv;
  } else if (argc > 1 && std::string_view(argv[1]) == "submit") {
    char** separator = std::find(argv, argv + argc, std::string_view("--"));
    flags.request.sbatch_options.assign(std::min(separator + 1, argv + argc), argv + argc);
    argc = static_cast<int>(separator - argv);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    app.exit(help);
    flags.command.clear();
  } catch (const CLI::ParseError& error) {
    throw InputError(std::string(error.what()) +
                     "\nsee gputrain --help; a list has commas and no spaces, as in --gpus 1,2");
  }
  // A run folder holds the config that its run needs.
  const fs::path stored_config = fs::path(flags.output.value_or("")) / "config.yaml";
  if (std::error_code absent;
      !flags.config && flags.options.resume && flags.output && fs::exists(stored_config, absent)) {
    flags.config = stored_config;
    flags.changes.insert(flags.changes.begin(), "model.plugins=[]");  // The folder may be anyone's.
    if (RunFolder::chose_its_passes(*flags.output))
      flags.changes.insert(flags.changes.begin(), "train.accumulate=auto");
  }
}

Config with_flags(const Config& original, const Flags& flags) {
  Config::Document document = original.document();
  credit_to_command_line(document.root);
  Config config = document.as_config();
  for (const std::string& change : flags.changes) {
    const std::size_t equals = change.find('=');
    if (equals == std::string::npos || trimmed(change.substr(equals + 1)).empty())
      throw InputError("--set " + printable(change) +
                       " has no value\nwrite it like --set train.epochs=3; null restores a default");
    config.set(change.substr(0, equals), change.substr(equals + 1), "--set");
  }
  if (flags.gpus) config.set_text("devices.gpus", *flags.gpus, "--gpus").set("devices.cpu", "null");
  if (flags.cpu) config.set_text("devices.cpu", *flags.cpu, "--cpu").set("devices.gpus", "null");
  if (flags.wait) config.set_text("devices.wait", *flags.wait, "--wait");
  if (flags.exclude) {
    // The flag adds to the config's exclusions instead of replacing them, which could allow more GPUs.
    std::string selectors = *flags.exclude;
    for (const std::string& selector : read_settings(config).devices.exclude) selectors += "," + selector;
    config.set_text("devices.exclude", selectors, "--exclude");
  }
  if (flags.output) config.set_text("output.dir", *flags.output, "--output");
  return config;
}

}  // namespace gputrain
