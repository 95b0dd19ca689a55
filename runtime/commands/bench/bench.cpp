// Implements `gputrain bench`: starts workers that time the hardware, and then each workload's training step.
#include "runtime/commands/bench/bench.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/commands/bench/timing_job.hpp"
#include "runtime/commands/bench/workload_configs.hpp"
#include "runtime/devices/placement.hpp"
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
  settings = choose_accumulation(read_settings(Config(settings.config).set("train.shard_optimizer", "false")),
                                 dataset.description, plan);
  check_model(settings, dataset.description, std::array{timing.batch});
  for (RankResults& rank : results.ranks) rank.steps.push_back(timing);
  try {
    const auto worker_results = run_timing_job(
        plan, devices, settings,
        {.purpose = WorkerJob::time_step, .precision = timing.precision, .data = dataset.description},
        dataset);
    for (RankResults& rank : results.ranks)
      rank.steps.back().step_ms = worker_results[rank.rank.rank].step_ms;
  } catch (const RunError& error) {  // The likeliest cause is a model too large for the GPU.
    for (RankResults& rank : results.ranks) rank.steps.back().error = error.what();
  }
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
      run_timing_job(plan, local.devices, settings, job, {.samples = SharedMemory::create(1)});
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

}  // namespace gputrain
