#include "runtime/devices/placement.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/base/json.hpp"
#include "runtime/base/memory.hpp"
#include "runtime/base/posix.hpp"
#include "runtime/devices/gpu_names.hpp"
#include "runtime/devices/selector.hpp"
#include "runtime/os/cpu_affinity.hpp"
#include "runtime/os/slurm_job.hpp"

namespace gputrain {
namespace {

// Adds the pools of the user's pools.yaml if a selector needs them. A pool in the config wins over one of the
// same name there.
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

TaskDevices select_devices(const DeviceSettings& settings, const Inventory& inventory,
                           const SlurmAllocation& job, const Requirements& requirements) {
  TaskDevices task{.host = inventory.host, .cpu_ranks = settings.cpu_ranks.value_or(1)};
  if (settings.cpu_ranks) {
    parse_selectors(settings.exclude, with_user_pools(settings).pools);
    for (const Gpu& gpu : inventory.gpus)
      task.selection.unused.push_back({gpu.index, "is not needed on the CPU"});
  } else {
    task.selection = select_gpus(with_user_pools(settings), inventory, job, requirements);
  }
  return task;
}

// auto:MIN-MAX takes no more GPUs than the batch can be divided among.
Plan plan_for_most(const Settings& settings, TaskDevices task) {
  for (Selection& chosen = task.selection;; chosen.gpus.pop_back()) {
    try {
      return make_plan(settings, {&task, 1});
    } catch (const InputError&) {
      if (chosen.fewest == 0 || std::ssize(chosen.gpus) == chosen.fewest) throw;
      chosen.unused.push_back({chosen.gpus.back().index, "is not needed"});
    }
  }
}

}  // namespace

TaskDevices describe_task(const DeviceSettings& settings, const Inventory& inventory,
                          const TaskContext& context) {
  const std::optional<SlurmJob> job = SlurmJob::from_environment();
  // An ssh session that Slurm has adopted into a job chooses among the GPUs that it sees, as any other shell
  // does. Where Slurm confines devices, it sees only the job's.
  const bool chooses_freely = !job || (job->is_adopted && !inventory.gpus.empty());
  const SlurmAllocation allocation = chooses_freely ? SlurmAllocation{}
                                                    : SlurmAllocation{true, job->has_gpus, job->gpus_on_node,
                                                                      !job->node && !job->is_adopted};
  TaskDevices task = select_devices(settings, inventory, allocation, Requirements::of_this_build());
  task.host = node_name();
  task.node = context.node;
  task.uuid_scope = text_variable("SLURMD_NODENAME") + " " + text_variable("NCCL_HOSTID");
  task.cpu_set_id = fmt::format("{} {}", host_name(), fmt::join(inherited_cpus(), ","));
  task.core_count = usable_cpu_count();
  task.host_memory_mib = available_memory() >> 20;
  for (const Gpu& gpu : inventory.gpus) task.accessible_uuids.push_back(gpu.uuid);
  task.needs_peer_access = text_variable("NCCL_P2P_DISABLE") != "1";
  task.granted_gpus = allocation.slurm_gpu_count;
  task.granted_nodes = job ? job->nodes : 1;
  return task;
}

TaskDevices describe_idle_task(const DeviceSettings& settings, Inventory inventory,
                               const TaskContext& context) {
  std::ranges::for_each(inventory.gpus, forget_use);
  TaskDevices task = describe_task(settings, inventory, context);
  task.host_memory_mib = available_memory("MemTotal:") >> 20;
  return task;
}

// A broken driver may be the reason for using the CPU.
Inventory query_inventory(const DeviceSettings& settings) {
  return settings.cpu_ranks ? Inventory{host_name()} : devices();
}

std::string node_name() { return environment_variable("SLURMD_NODENAME").value_or(host_name()); }

Plan make_plan(const Settings& settings, std::span<const TaskDevices> tasks) {
  Plan plan = assign_ranks(settings, tasks);
  choose_precision(settings.train, plan);
  return plan;
}

std::string choose_precision(const TrainSettings& train, const Plan& plan, const std::string& usual) {
  if (plan.backend == "cpu") return "fp32";
  const auto first_below = [&](int capability) {
    return std::ranges::find_if(
        plan.ranks, [&](const RankPlan& rank) { return rank.gpu->compute_capability < capability; });
  };
  const bool all_are_ampere_or_newer = first_below(80) == plan.ranks.end();
  if (usual != "auto") return all_are_ampere_or_newer || usual == "fp16" ? usual : "fp32";
  if (train.precision == "auto" && train.is_regression()) return all_are_ampere_or_newer ? "tf32" : "fp32";
  if (train.precision == "auto") return all_are_ampere_or_newer ? "bf16" : "fp16";
  const int needed = train.precision == "fp8"                                 ? 89
                     : train.precision == "bf16" || train.precision == "tf32" ? 80
                                                                              : 0;
  if (const auto older = first_below(needed); older != plan.ranks.end()) {
    throw DeviceError(fmt::format(
        "{} has compute capability {}, and {} needs {}\ntry --set train.precision=auto", label(*older->gpu),
        capability_text(older->gpu->compute_capability), train.precision, capability_text(needed)));
  }
  return train.precision;
}

Plan plan(const Config& config) {
  const Settings settings = read_settings(config);
  const Inventory inventory = query_inventory(settings.devices);
  try {
    return plan_for_most(settings, describe_task(settings.devices, inventory, {}));
  } catch (const GpusBusy& busy) {
    if (!settings.devices.wait_s) throw;
    Plan later = plan_for_most(settings, describe_idle_task(settings.devices, inventory, {}));
    later.warnings.push_back("the run would wait, since " + split(busy.what(), '\n').front());
    return later;
  }
}

Plan plan(const Config& config, const Inventory& other_machine) {
  const Requirements this_build = Requirements::of_this_build();
  const Settings settings = read_settings(config);
  const Requirements needed = this_build.cuda_major == 0 ? Requirements{} : this_build;
  Plan result = plan_for_most(settings, select_devices(settings.devices, other_machine, {}, needed));
  if (this_build.cuda_major == 0 && result.backend == "cuda")
    result.warnings.emplace_back("this build is CPU-only; the plan is that of a CUDA 13 build");
  return result;
}

std::string to_json(const Plan& plan) {
  Json ranks = Json::array();
  for (const RankPlan& rank : plan.ranks) {
    Json entry{{"rank", rank.rank}, {"host", rank.host}, {"batch", rank.batch}};
    if (const auto& gpu = rank.gpu)
      entry.update({{"index", gpu->index}, {"uuid", gpu->uuid}, {"pci", gpu->pci}, {"name", gpu->name}});
    if (rank.needed_mib) entry["needed_mib"] = *rank.needed_mib;
    ranks.push_back(entry);
  }
  Json unused = Json::array();
  for (const UnusedGpu& gpu : plan.unused) {
    unused.push_back({{"index", gpu.index}, {"reason", gpu.reason}});
    if (!gpu.host.empty()) unused.back()["host"] = gpu.host;
  }
  Json json{{"backend", plan.backend},
            {"world_size", plan.world_size},
            {"batch_size", plan.batch_size},
            {"ranks", ranks},
            {"unused", unused},
            {"warnings", plan.warnings}};
  json.update(plan.savings);
  if (plan.accumulate_is_auto) json["accumulate"] = "auto";
  return json_text(json, 2);
}

}  // namespace gputrain
