#include "runtime/comm/orders.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/devices/assign.hpp"

namespace gputrain {
namespace {

// The run's GPUs, which NCCL needs for peer-to-peer transfers, as far as the task may use them.
std::string mask_for(const TaskDevices& task, const Plan& plan) {
  std::vector<std::string> uuids;
  for (const Gpu& gpu : task.selection.gpus) {
    const auto uses_it = [&](const RankPlan& rank) { return rank.gpu->uuid == gpu.uuid; };
    if (std::ranges::any_of(plan.ranks, uses_it)) uuids.push_back(gpu.uuid);
  }
  return fmt::format("{}", fmt::join(uuids, ","));
}

std::int64_t room_on(const Gpu& gpu, const DeviceSettings& settings) {
  const std::int64_t free = gpu.free_mib.value_or(gpu.memory_mib) / settings.ranks_per_gpu;
  return std::min(free, rank_memory_limit_mib(settings, gpu).value_or(free)) - rank_overhead_mib;
}

void configure_nccl(WorkerOrder& order, const Plan& plan, std::span<const TaskDevices> tasks,
                    int ranks_per_gpu) {
  const TaskDevices& task = tasks[order.rank.task];
  // A run on one machine has no business on the network. On several, what we set would override the site's
  // nccl.conf.
  if (std::ranges::all_of(tasks, [&](const TaskDevices& other) { return other.node == task.node; })) {
    order.variables["NCCL_SOCKET_IFNAME"] = "lo";
    order.default_variables = {{"NCCL_RAS_ENABLE", "0"}, {"NCCL_IB_DISABLE", "1"}};
  }
  if (ranks_per_gpu == 1) return;
  // NCCL refuses two ranks on one GPU, unless it takes them for different machines.
  const auto earlier_on_gpu =
      std::count_if(plan.ranks.begin(), plan.ranks.begin() + order.rank.rank,
                    [&](const RankPlan& other) { return other.gpu->uuid == order.rank.gpu->uuid; });
  order.variables["NCCL_HOSTID"] = fmt::format("gputrain-{}-{}", task.node, earlier_on_gpu);
}

}  // namespace

int ranks_on_cores_of(const TaskDevices& task, const Plan& plan, std::span<const TaskDevices> tasks) {
  return static_cast<int>(std::ranges::count_if(
      plan.ranks, [&](const RankPlan& rank) { return tasks[rank.task].cores == task.cores; }));
}

std::vector<WorkerOrder> orders_for(const Plan& plan, std::span<const TaskDevices> tasks,
                                    const DeviceSettings& settings, Job job) {
  job.batches = batches_of(plan);
  std::vector<WorkerOrder> orders;
  for (const RankPlan& rank : plan.ranks) {
    const TaskDevices& task = tasks[rank.task];
    job.rank = rank.rank;
    job.threads = std::max(1, task.core_count / ranks_on_cores_of(task, plan, tasks));
    if (const auto& gpu = rank.gpu)
      job.gpu = {gpu->uuid, settings.bind_cpus ? gpu->numa_node : std::nullopt, gpu->free_mib,
                 rank_memory_limit_mib(settings, *gpu), room_on(*gpu, settings)};
    orders.push_back({rank, job, {{"CUDA_VISIBLE_DEVICES", mask_for(task, plan)}}});
    if (rank.gpu && plan.world_size > 1) configure_nccl(orders.back(), plan, tasks, settings.ranks_per_gpu);
  }
  return orders;
}

}  // namespace gputrain
