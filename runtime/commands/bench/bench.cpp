#include "runtime/commands/bench/bench.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/base/scratch_folder.hpp"
#include "runtime/comm/orders.hpp"
#include "runtime/devices/placement.hpp"
#include "runtime/launch/supervise.hpp"
#include "runtime/run/recipe.hpp"

namespace gputrain {
namespace {

std::vector<Outcome> time_on(const Plan& plan, const TaskDevices& devices, const Settings& settings, Job job,
                             const Dataset& dataset) {
  const ScratchFolder folder;
  job.config = settings.resolved_yaml;
  job.folder = folder.path();
  TaskGroup alone;
  return run_workers(alone, plan, orders_for(plan, std::array{devices}, settings.devices, std::move(job)),
                     dataset, {.timeout_s = settings.train.timeout_s});
}

void time_workload(const Workload& workload, Plan plan, const TaskDevices& devices, BenchResults& results) {
  const Settings settings = read_settings(workload.config);
  const Dataset dataset = load_dataset(settings, std::nullopt);
  const StepTiming blank{workload.name, choose_precision(settings.train, plan), settings.train.batch_size};
  check_model(settings, dataset.description, std::array{blank.batch});
  for (RankPlan& rank : plan.ranks) rank.batch = blank.batch;
  for (RankResults& rank : results.ranks) rank.steps.push_back(blank);
  try {
    const auto outcomes = time_on(
        plan, devices, settings,
        {.purpose = Job::time_step, .precision = blank.precision, .data = dataset.description}, dataset);
    for (RankResults& rank : results.ranks) rank.steps.back().step_ms = outcomes[rank.rank.rank].step_ms;
  } catch (const RunError& error) {  // most likely a model that is too large for the card
    for (RankResults& rank : results.ranks) rank.steps.back().error = error.what();
  }
}

}  // namespace

std::vector<Workload> builtin_workloads() {
  const auto workload = [](const std::string& model, bool is_imagenet, int batch, const char* optimizer) {
    const std::string yaml = fmt::format(
        "{{model: {}, train: {{batch_size: {}}}, optimizer: {},"
        " data: {{format: synthetic, shape: {}, classes: {}, samples: {}, val_fraction: 0, normalize: "
        "{{mean: 0.5, std: 0.29}}}}}}",
        model, batch, optimizer, is_imagenet ? "[3, 224, 224]" : "[1, 28, 28]", is_imagenet ? 1000 : 10,
        is_imagenet ? 1024 : 60'000);
    return Workload{model, Config::parse(yaml), model.starts_with("resnet")};
  };
  const char* sgd = "{name: sgd, lr: 0.01, momentum: 0.9, weight_decay: 0.0005}";
  return {workload("mlp", false, 256, "{name: adamw, weight_decay: 0.01}"),
          workload("lenet", false, 256, sgd), workload("resnet9", false, 512, sgd),
          workload("resnet18", true, 256, sgd), workload("resnet50", true, 256, sgd)};
}

BenchResults bench(const std::vector<Workload>& workloads,
                   const std::function<void(const std::string&)>& on_note) {
  const Settings settings = read_settings(workloads.front().config);
  const LocalDevices local = select_here(settings, {});
  const Plan plan = place(settings, std::array{local.devices});
  for (const std::string& warning : plan.warnings) on_note("warning: " + warning);

  on_note("timing the hardware");
  const Job job{.purpose = Job::time_hardware, .precision = choose_precision({.precision = "auto"}, plan)};
  const std::vector<Outcome> outcomes =
      time_on(plan, local.devices, settings, job, {.samples = SharedMemory::create(1)});
  BenchResults results;
  for (const RankPlan& rank : plan.ranks) results.ranks.push_back({rank, outcomes[rank.rank].hardware});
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
