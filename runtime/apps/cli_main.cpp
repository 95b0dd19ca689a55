// The gputrain command. It parses the flags, calls the library, prints the result and chooses the exit code.
#include <fmt/format.h>

#include <iostream>

#include "runtime/apps/flags.hpp"
#include "runtime/base/meter.hpp"
#include "runtime/base/task_result.hpp"
#include "runtime/base/text.hpp"
#include "runtime/commands/bench/bench.hpp"
#include "runtime/commands/export/export.hpp"
#include "runtime/commands/inference/predict.hpp"
#include "runtime/commands/model_summary.hpp"
#include "runtime/commands/run_checks.hpp"
#include "runtime/commands/text/text.hpp"
#include "runtime/commands/train/train.hpp"
#include "runtime/config/settings.hpp"
#include "runtime/devices/gpu_names.hpp"
#include "runtime/metrics/evaluation.hpp"
#include "runtime/os/stop_signals.hpp"
#include "runtime/os/task_context.hpp"
#include "runtime/report/console.hpp"
#include "runtime/report/describe.hpp"
#include "runtime/report/sweep_console.hpp"
#include "runtime/run/summary.hpp"

namespace gputrain {
namespace {

enum ExitCode { done = 0, run_failed = 1, bad_input = 2, no_devices = 3, stopped = 75 };

ExitCode print_text(const std::string& text) {
  std::cout << text << std::flush;
  if (!std::cout) throw RunError("cannot write the result to stdout");
  return done;
}

template <class Result>
ExitCode print(const Result& result, const Flags& flags) {
  return print_text(flags.json ? to_json(result) + "\n" : describe(result));
}

Config config_of(const Flags& flags) {
  if (!flags.config && flags.options.resume)
    throw InputError(
        "--resume needs a config, or a run folder that has one\nadd --config run.yaml, or name the run with "
        "--output");
  if (!flags.config)
    throw InputError("no config was given\ntry gputrain --config run.yaml, or gputrain --help");
  return with_flags(Config::load(*flags.config), flags);
}

// Returns whether this task shares its output with the coordinator, which then prints for all tasks.
bool coordinator_prints(const Flags& flags) {
  const TaskContext task = TaskContext::find(flags.options.tasks);
  return task.shares_output && !task.leads();
}

// The console ends with these options. Callers pass them as a temporary, so it is gone before they print.
TrainOptions with_console(TrainOptions options, std::stop_token stop = {}) {
  options.on_event = print_progress();
  options.stop = std::move(stop);
  return options;
}

// Reads and checks the config. The other tasks are told of an error, so that they stop waiting.
Config config_for_tasks(const Flags& flags) try {
  Config config = config_of(flags);
  read_settings(config);
  return config;
} catch (const InputError& error) {
  fail_together(error, flags.output ? std::optional(fs::absolute(*flags.output)) : std::nullopt,
                flags.options);
  throw;
}

ExitCode run_dry(const Flags& flags) {
  if (flags.inventory) {
    Plan planned = plan(config_of(flags), load_inventory(*flags.inventory));
    add_memory_needs(config_of(flags), planned);
    return print(planned, flags);
  }
  const Config config = config_for_tasks(flags);
  std::optional<Plan> planned = plan_with_tasks(config, with_console(flags.options));
  if (!planned) return done;
  add_memory_needs(config, *planned);
  std::ranges::move(find_missing_inputs(read_settings(config)), std::back_inserter(planned->warnings));
  return print(*planned, flags);
}

// Prints a line for each tenth of the work.
void show_file_progress(const std::string& activity, std::uint64_t done, std::uint64_t size) {
  thread_local std::string shown;
  std::string line =
      size == 0 ? activity + "\n"
                : fmt::format("{}: {}% of {} MB\n", activity, 10 * (10 * done / size), size / 1'000'000);
  if (line != shown) std::cerr << (shown = std::move(line));
}

// Returns a token that a signal such as SIGINT stops. Such a signal also ends a download.
std::stop_token stop_on_signals() {
  const StopSignals signals(StopSignals::second_interrupt_quits);
  on_file_progress() = [stop = signals.token()](const auto&... progress) {
    if (stop.stop_requested()) throw StoppedBeforeStart();
    show_file_progress(progress...);
  };
  return signals.token();
}

template <class Result>
ExitCode print_outcome(const Result& result, ExitCode code, const Flags& flags) try {
  if (!coordinator_prints(flags)) print(result, flags);
  return code;
} catch (const RunError&) {
  // Whatever stopped the run may have closed the terminal or the pipe too.
  if (code != stopped) throw;
  return code;
}

ExitCode run_training(const Flags& flags) {
  const std::stop_token stop = stop_on_signals();
  const Summary summary = train(config_for_tasks(flags), with_console(flags.options, stop));
  return print_outcome(summary, summary.status == "stopped" ? stopped : done, flags);
}

ExitCode run_sweep(const Flags& flags) {
  const std::stop_token stop = stop_on_signals();
  const Comparison result = [&] {
    SweepConsole console;
    return sweep(config_of(flags),
                 {flags.request.sweeps, flags.ranks_per_run, flags.options.overwrite, flags.options.resume,
                  flags.options.max_restarts, stop,
                  [&](const fs::path& folder, const Event& event) { console.show(folder, event); },
                  [&](const ComparedRun& run) { console.show(run); }});
  }();
  const auto has = [&](const char* status) {
    return std::ranges::count(result.runs, status, &ComparedRun::status) > 0;
  };
  const bool was_stopped = result.runs.empty() || has("stopped") || has("unfinished") || has("not_started");
  if (was_stopped && !result.runs.empty())
    std::cerr << "to go on, repeat the command with --resume --output "
              << printable(short_path(result.runs.front().folder.parent_path())) << '\n';
  return print_outcome(result, was_stopped ? stopped : has("failed") ? run_failed : done, flags);
}

ExitCode run_move(const Flags& flags) {
  const GpuChange change = move_run(flags.run, flags.gpus.value());
  return print_text(flags.json ? json_text(change, 2) + "\n"
                               : fmt::format("after {}, the run goes on with {}\n",
                                             counted(change.step, "step"), name_gpus(change.gpus)));
}

ExitCode run_devices(const Flags& flags) {
  return print(flags.inventory ? load_inventory(*flags.inventory) : devices(), flags);
}

ExitCode run_compare(const Flags& flags) {
  const Comparison comparison = compare({flags.inputs.begin(), flags.inputs.end()});
  if (flags.output) {
    OutputGuard guard(flags.options.overwrite);
    for (const ComparedRun& run : comparison.runs) guard.protect_inputs_of_run(run.folder);
    guard.check(*flags.output, is_comparison_page);
    write_output(*flags.output, to_html(comparison));
  }
  return print(comparison, flags);
}

ExitCode run_bench(const Flags& flags) {
  const auto show = [](const std::string& note) { std::cerr << printable(note) << '\n'; };
  if (flags.scaling) {
    std::optional<nn::Link> emulated;
    if (flags.emulated_ranks) emulated = {*flags.emulated_ranks, flags.link_gb_per_s};
    return print(measure_scaling(config_of(flags), emulated, show), flags);
  }
  std::vector<Workload> workloads = flags.config
                                        ? std::vector<Workload>{{*flags.config, Config::load(*flags.config)}}
                                        : builtin_workloads();
  for (Workload& workload : workloads) workload.config = with_flags(workload.config, flags);
  return print(bench(workloads, show), flags);
}

ExitCode run_submit(const Flags& flags) {
  const Config config = config_of(flags);
  SubmitRequest request = flags.request;
  request.options = flags.options;
  request.config_flags = {"--config", *flags.config};
  for (const std::string& change : flags.changes)
    request.config_flags.insert(request.config_flags.end(), {"--set", change});
  if (flags.cpu) request.config_flags.insert(request.config_flags.end(), {"--cpu", *flags.cpu});
  return flags.print ? print_text(preview_script(config, request)) : print(submit(config, request), flags);
}

InferenceRequest inference_request(const Flags& flags) {
  return {flags.run, [&](const Config& config) { return with_flags(config, flags); },
          [](const std::string& note) { print_progress()(Note{note}); }, flags.options.overwrite};
}

void check_is_no_name_for_weights(const Flags& flags) {
  if (flags.output.value_or("").ends_with(".safetensors"))
    throw InputError(*flags.output + " is a name for weights\nname another file to write");
}

ExitCode run_eval(const Flags& flags) {
  const Inference inference = Inference::of_labelled(inference_request(flags), flags.data, flags.targets);
  return print(Evaluation{inference.run(), inference.dataset().description}, flags);
}

ExitCode run_predict(const Flags& flags) {
  check_is_no_name_for_weights(flags);
  remove_staged_files_on_signals();
  const Inference inference =
      Inference::of_inputs(inference_request(flags), {flags.inputs.begin(), flags.inputs.end()});
  return print_text(predict(inference, {flags.output, flags.top, flags.json}));
}

ExitCode run_export(const Flags& flags) {
  if (!flags.output && !flags.hub_folder)
    throw InputError("no format was given\nadd --onnx FILE or --hf DIR");
  check_is_no_name_for_weights(flags);
  remove_staged_files_on_signals();
  flags.hub_folder
      ? write_hub_folder(inference_request(flags), *flags.hub_folder, flags.adapter,
                         lowercase(flags.export_type) == "bf16" ? ExportType::bf16 : ExportType::fp32)
      : write_onnx(inference_request(flags), *flags.output);
  const Json result{{"status", "completed"},
                    {"format", flags.hub_folder ? "hf" : "onnx"},
                    {"output", fs::absolute(flags.hub_folder ? *flags.hub_folder : *flags.output)}};
  return flags.json ? print_text(json_text(result, 2) + "\n") : done;
}

ExitCode run_tokenize(const Flags& flags) {
  remove_staged_files_on_signals();
  return print(tokenize(inference_request(flags), {flags.inputs.begin(), flags.inputs.end()}, flags.output),
               flags);
}

ExitCode run_generate(const Flags& flags) {
  GenerateOptions options = flags.generation;
  if (!flags.json) options.on_text = [](const std::string& text) { print_text(printable_lines(text)); };
  if (flags.prompt.has_value() == flags.prompts.has_value())
    throw InputError("generate needs one source of prompts\ngive either --prompt TEXT or --prompts FILE");
  const std::vector<Generation> results = continue_prompts(
      inference_request(flags),
      flags.prompt ? PromptSource(std::vector{*flags.prompt}) : PromptSource(fs::path(*flags.prompts)),
      options);
  print_text((!flags.json ? "" : flags.prompt ? to_json(results.front()) : to_json(results)) + "\n");
  if (const auto cut_off = std::ranges::count(results, "length", &Generation::finish_reason); cut_off > 0)
    print_progress()(
        Note{(flags.prompt ? "the text is cut off after " + counted(std::ssize(results.front().ids), "token")
                           : fmt::format("the text is cut off in {} of {}", cut_off,
                                         counted(std::ssize(results), "answer"))) +
             "; --max-tokens sets the limit"});
  return done;
}

ExitCode run_model(const Flags& flags) {
  if (flags.config)
    return print(
        summarize_model(config_of(flags),
                        flags.inventory ? std::optional(load_inventory(*flags.inventory)) : std::nullopt),
        flags);
  if (flags.run.empty())
    throw InputError(
        "no model was given\nname a built-in model such as resnet18, a run folder, or a config with "
        "--config");
  return print(summarize_model(flags.run, [&](const Config& config) { return with_flags(config, flags); }),
               flags);
}

ExitCode run(const Flags& flags) {
  on_file_progress() = show_file_progress;
  on_slow_work() = terminal::print_line;
  std::signal(SIGXFSZ, SIG_IGN);  // A write past `ulimit -f` then fails like one to a full disk.
  const std::map<std::string, ExitCode (*)(const Flags&)> commands{
      {"train", flags.dry_run ? run_dry : run_training},
      {"move", run_move},
      {"devices", run_devices},
      {"bench", run_bench},
      {"submit", run_submit},
      {"sweep", run_sweep},
      {"compare", run_compare},
      {"eval", run_eval},
      {"predict", run_predict},
      {"export", run_export},
      {"model", run_model},
      {"tokenize", run_tokenize},
      {"generate", run_generate}};
  return flags.command.empty() ? done : commands.at(flags.command)(flags);
}

ExitCode fail(const std::exception& error, const Flags& flags) {
  if (dynamic_cast<const Relayed*>(&error) == nullptr || !coordinator_prints(flags)) {
    std::string text;
    for (const std::string& line : split(error.what(), '\n'))
      text += (text.empty() ? "error: " : "  ") + printable(line) + '\n';
    std::cerr << text;
    if (flags.json) std::cout << failure_json(error.what()) << '\n';
  }
  const TaskResult::Kind kind = TaskResult::of(error).kind;
  return kind == TaskResult::bad_input ? bad_input : kind == TaskResult::no_devices ? no_devices : run_failed;
}

}  // namespace
}  // namespace gputrain

int main(int argc, char** argv) {
  gputrain::Flags flags;
  try {
    gputrain::parse_flags(argc, argv, flags);
    return gputrain::run(flags);
  } catch (const std::exception& error) {
    return gputrain::fail(error, flags);
  }
}
