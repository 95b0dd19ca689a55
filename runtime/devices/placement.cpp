#include "runtime/devices/placement.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/base/environment.hpp"
#include "runtime/base/json.hpp"
#include "runtime/config/sections.hpp"
#include "runtime/devices/claims.hpp"
#include "runtime/devices/gpu_names.hpp"
#include "runtime/devices/selector.hpp"
#include "runtime/os/cpu_affinity.hpp"
#include "runtime/os/slurm_job.hpp"

namespace gputrain {
namespace {

// The config's own pools win over the user's.
DeviceSettings with_user_pools(DeviceSettings settings) {
  const auto names_a_pool = [](const std::string& selector) {
    return lowercase(selector).starts_with("pool:");
  };
  if (std::ranges::any_of(settings.gpus.value_or(Selectors{}), names_a_pool) ||
      std::ranges::any_of(settings.exclude, names_a_pool)) {
    settings.pools.merge(read_user_pools());
  }
  return settings;
}

TaskDevices select(const Settings& settings, const Inventory& inventory, const JobContext& job,
                   const Requirements& requirements) {
  TaskDevices task{.host = inventory.host, .cpu_ranks = settings.devices.cpu_ranks.value_or(1)};
  if (settings.devices.cpu_ranks) {
    parse_selectors(settings.devices.exclude, with_user_pools(settings.devices).pools);
    for (const Gpu& gpu : inventory.gpus)
      task.selection.unused.push_back({gpu.index, "is not needed on the CPU"});
  } else {
    task.selection = select_gpus(with_user_pools(settings.devices), inventory, job, requirements);
  }
  return task;
}

TaskDevices describe_task(const Settings& settings, const Inventory& inventory, const TaskContext& context) {
  const std::optional<SlurmJob> job = SlurmJob::from_environment();
  const JobContext granted =
      job ? JobContext{true, job->has_gpus, job->gpus_on_node, !job->node} : JobContext{};
  TaskDevices task = select(settings, inventory, granted, Requirements::of_this_build());
  task.host = node_name();
  task.node = context.node;
  task.machine = text_variable("SLURMD_NODENAME") + " " + text_variable("NCCL_HOSTID");
  task.cores = fmt::format("{} {}", host_name(), fmt::join(inherited_cpus(), ","));
  task.core_count = usable_cpu_count();
  for (const Gpu& gpu : inventory.gpus) task.reachable_uuids.push_back(gpu.uuid);
  task.needs_peer_access = text_variable("NCCL_P2P_DISABLE") != "1";
  task.granted_gpus = granted.slurm_gpu_count;
  task.granted_nodes = job ? job->nodes : 1;
  return task;
}

// A CPU run does not ask the driver, which may be what is broken.
Inventory inventory_for(const Settings& settings) {
  return settings.devices.cpu_ranks ? Inventory{host_name()} : devices();
}

}  // namespace

std::string node_name() { return environment_variable("SLURMD_NODENAME").value_or(host_name()); }

LocalDevices select_here(const Settings& settings, const TaskContext& task) {
  Inventory inventory = inventory_for(settings);
  if (inventory.gpus.empty()) return {describe_task(settings, inventory, task)};
  const ClaimLock lock;
  read_claims(inventory);
  LocalDevices local{describe_task(settings, inventory, task), {}, task.index};
  const Selection& selection = local.devices.selection;
  if (task.count == 1 || selection.is_automatic)
    local.claims = take_claims(selection.gpus, settings.devices.exclusive, lock);
  return local;
}

void LocalDevices::claim_for(const Plan& plan, const DeviceSettings& settings) {
  std::vector<Gpu> gpus;
  for (const RankPlan& rank : plan.ranks) {
    if (rank.task == task && rank.gpu) gpus.push_back(*rank.gpu);
  }
  if (claims.empty() && !gpus.empty()) claims = take_claims(gpus, settings.exclusive, ClaimLock());
}

Plan place(const Settings& settings, std::span<const TaskDevices> tasks) {
  Plan plan = assign_ranks(settings, tasks);
  choose_precision(settings.train, plan);
  return plan;
}

std::string choose_precision(const TrainSettings& train, const Plan& plan) {
  if (plan.backend == "cpu") return "fp32";
  const auto old = std::ranges::find_if(
      plan.ranks, [](const RankPlan& rank) { return rank.gpu->compute_capability < 80; });
  const bool all_are_recent = old == plan.ranks.end();
  if (train.precision == "auto" && train.is_regression()) return all_are_recent ? "tf32" : "fp32";
  if (train.precision == "auto") return all_are_recent ? "bf16" : "fp16";
  if (!all_are_recent && (train.precision == "bf16" || train.precision == "tf32")) {
    throw DeviceError(
        fmt::format("{} has compute capability {}, and {} needs 8.0\ntry --set train.precision=auto",
                    label(*old->gpu), capability_text(old->gpu->compute_capability), train.precision));
  }
  return train.precision;
}

Plan plan(const Config& config) {
  const Settings settings = read_settings(config);
  return place(settings, std::array{describe_task(settings, inventory_for(settings), {})});
}

Plan plan(const Config& config, const Inventory& other_machine) {
  const Requirements own = Requirements::of_this_build();
  const Settings settings = read_settings(config);
  Plan result = place(
      settings, std::array{select(settings, other_machine, {}, own.cuda_major == 0 ? Requirements{} : own)});
  if (own.cuda_major == 0 && result.backend == "cuda")
    result.warnings.emplace_back("this build is CPU-only; the plan is that of a CUDA 13 build");
  return result;
}

std::string to_json(const Plan& plan) {
  Json ranks = Json::array();
  for (const RankPlan& rank : plan.ranks) {
    Json entry{{"rank", rank.rank}, {"host", rank.host}, {"batch", rank.batch}};
    if (const auto& gpu = rank.gpu)
      entry.update({{"index", gpu->index}, {"uuid", gpu->uuid}, {"pci", gpu->pci}, {"name", gpu->name}});
    ranks.push_back(entry);
  }
  Json unused = Json::array();
  for (const UnusedGpu& gpu : plan.unused) {
    unused.push_back({{"index", gpu.index}, {"reason", gpu.reason}});
    if (!gpu.host.empty()) unused.back()["host"] = gpu.host;
  }
  return json_text({{"backend", plan.backend},
                    {"world_size", plan.world_size},
                    {"batch_size", plan.batch_size},
                    {"ranks", ranks},
                    {"unused", unused},
                    {"warnings", plan.warnings}},
                   2);
}

}  // namespace gputrain
