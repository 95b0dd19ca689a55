// Implements `gputrain bench`: starts workers that time the hardware, and then each workload's training step.
#include "runtime/commands/bench/bench.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/base/json.hpp"
#include "runtime/base/text_table.hpp"
#include "runtime/commands/bench/workload_configs.hpp"
#include "runtime/commands/local_job.hpp"
#include "runtime/devices/gpu_names.hpp"
#include "runtime/devices/local_devices.hpp"
#include "runtime/devices/peaks.hpp"
#include "runtime/kinds/arrays/options.hpp"
#include "runtime/run/fitted_defaults.hpp"
#include "runtime/run/memory_plan.hpp"

namespace gputrain {
namespace {

void time_workload(const Workload& workload, Plan plan, const TaskDevices& devices, BenchResults& results) {
  const Settings stated = read_settings(workload.config);
  const Dataset dataset = load_dataset(stated.data_job());
  Settings settings = fit_defaults(stated, dataset.description);
  const nn::DataLayout& layout = dataset.description.layout;
  const StepTiming timing{workload.name, choose_precision(settings.train, plan), settings.train.batch_size,
                          layout.has_tokens() ? std::optional(layout.input.w) : std::nullopt};
  for (RankPlan& rank : plan.ranks) rank.batch = timing.batch;
  // Each rank is timed alone, and so holds the whole optimizer.
  settings = fit_to_memory(read_settings(Config(settings.config)
                                             .set("train.shard_optimizer", "false")
                                             .set("train.shard_weights", "false")),
                           dataset.description, plan)
                 .settings;
  check_model(settings, dataset.description, std::array{timing.batch});
  for (RankResults& rank : results.ranks) rank.steps.push_back(timing);
  try {
    const auto worker_results = run_local_job(
        plan, devices, settings,
        {.purpose = WorkerJob::time_step, .precision = timing.precision, .data = dataset.description},
        dataset);
    for (RankResults& rank : results.ranks)
      rank.steps.back().step_ms = worker_results[rank.rank.rank].step_ms;
  } catch (const RunError& error) {  // The likeliest cause is a model too large for the GPU.
    for (RankResults& rank : results.ranks) rank.steps.back().error = error.what();
  }
}

struct MetricLabel {
  const char *key, *title, *unit;
};

constexpr std::array<MetricLabel, 7> metric_labels{{{peak::bf16, "bf16 matrix product", "TFLOP/s"},
                                                    {peak::fp16, "fp16 matrix product", "TFLOP/s"},
                                                    {peak::tf32, "tf32 matrix product", "TFLOP/s"},
                                                    {peak::fp32, "fp32 matrix product", "TFLOP/s"},
                                                    {peak::memory, "memory", "GB/s"},
                                                    {peak::host_transfer, "host to GPU", "GB/s"},
                                                    {peak::all_reduce, "all-reduce", "GB/s"}}};

std::optional<double> find_peak(const RankPlan& rank, const std::string& key) {
  const auto limits = rank.gpu ? peaks_of(*rank.gpu) : std::map<std::string, double>{};
  return limits.contains(key) ? std::optional(limits.at(key)) : std::nullopt;
}

double samples_per_s(const StepTiming& step) { return 1000.0 * step.batch / step.step_ms; }

Json step_json(const StepTiming& step) {
  Json json{{"workload", step.workload}, {"precision", step.precision}, {"batch", step.batch}};
  json.update(step.error ? Json{{"error", *step.error}}
                         : Json{{"step_ms", step.step_ms}, {"samples_per_s", samples_per_s(step)}});
  if (step.context && !step.error) json["tokens_per_s"] = samples_per_s(step) * *step.context;
  return json;
}

}  // namespace

std::vector<Workload> builtin_workloads() {
  std::vector<Workload> workloads;
  for (const WorkloadConfig& file : workload_configs) {
    Config config = Config::parse(file.yaml);
    // Large pictures are slow to generate, and timing a step needs only a few batches of them.
    if (read_settings(config).data_job().options<ArrayOptions>().shape.back() >= 224)
      config.set("data.samples", "1024");
    workloads.push_back({file.name, config, std::string_view(file.name).starts_with("resnet")});
  }
  return workloads;
}

BenchResults bench(const std::vector<Workload>& workloads,
                   const std::function<void(const std::string&)>& on_note) {
  const Settings settings = read_settings(workloads.front().config);
  const LocalDevices local = select_local_devices(settings, {});
  const Plan plan = make_plan(settings, std::array{local.devices});
  for (const std::string& warning : plan.warnings) on_note("warning: " + warning);

  on_note("timing the hardware");
  const WorkerJob job{.purpose = WorkerJob::time_hardware,
                      .precision = choose_precision({.precision = "auto"}, plan)};
  const std::vector<WorkerResult> worker_results =
      run_local_job(plan, local.devices, settings, job, Dataset{});
  BenchResults results;
  for (const RankPlan& rank : plan.ranks) results.ranks.push_back({rank, worker_results[rank.rank].hardware});
  for (const Workload& workload : workloads) {
    if (workload.needs_gpu && plan.backend == "cpu") continue;
    on_note("timing " + workload.name);
    time_workload(workload, plan, local.devices, results);
  }
  const std::vector<StepTiming>& steps = results.ranks.front().steps;
  if (std::ranges::all_of(steps, [](const StepTiming& step) { return step.error.has_value(); }))
    throw RunError(*steps.front().error);
  return results;
}

std::string to_json(const BenchResults& results) {
  Json ranks = Json::array();
  for (const RankResults& result : results.ranks) {
    Json json{{"rank", result.rank.rank}};
    if (const auto& gpu = result.rank.gpu)
      json.update({{"index", gpu->index}, {"uuid", gpu->uuid}, {"name", gpu->name}});
    for (const auto& [key, measured] : result.hardware)
      json["hardware"][key] = {{"measured", measured}, {"limit", find_peak(result.rank, key)}};
    for (const StepTiming& step : result.steps) json["steps"].push_back(step_json(step));
    ranks.push_back(json);
  }
  return json_text({{"ranks", ranks}}, 2);
}

std::string describe(const BenchResults& results) {
  std::string text;
  for (const RankResults& result : results.ranks) {
    std::vector<Row> rows;
    for (const MetricLabel& metric : metric_labels) {
      if (!result.hardware.contains(metric.key)) continue;
      const double measured = result.hardware.at(metric.key);
      Row& row = rows.emplace_back(Row{"", metric.title, fmt::format("{:.4g} {}", measured, metric.unit)});
      if (const auto limit = find_peak(result.rank, metric.key))
        row.push_back(fmt::format("{:.0f}% of its limit of {:.4g}", 100 * measured / *limit, *limit));
    }
    for (const StepTiming& step : result.steps) {
      const std::string title = fmt::format("{}, batch {}, {}", step.workload, step.batch, step.precision);
      rows.push_back(step.error
                         ? Row{"", title, "failed", split(*step.error, '\n').front()}
                         : Row{"", title, fmt::format("{:.4g} ms a step", step.step_ms),
                               fmt::format("{:.0f} {}/s", samples_per_s(step) * step.context.value_or(1),
                                           step.context ? "tokens" : "samples")});
    }
    text += fmt::format("rank {} on {}\n{}", result.rank.rank,
                        result.rank.gpu ? label(*result.rank.gpu) : "the CPU", format_table(rows));
  }
  return text;
}

}  // namespace gputrain
