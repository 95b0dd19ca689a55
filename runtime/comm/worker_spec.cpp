#include "runtime/comm/worker_spec.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/devices/assign.hpp"

namespace gputrain {
namespace {

// Returns CUDA_VISIBLE_DEVICES for a task's workers. It lists every GPU of the run that the task selected,
// because NCCL must see a peer's GPU to transfer to it directly.
std::string format_visible_devices(const TaskDevices& task, const Plan& plan) {
  std::vector<std::string> uuids;
  for (const Gpu& gpu : task.selection.gpus) {
    const auto uses_it = [&](const RankPlan& rank) { return rank.gpu->uuid == gpu.uuid; };
    if (std::ranges::any_of(plan.ranks, uses_it)) uuids.push_back(gpu.uuid);
  }
  return fmt::format("{}", fmt::join(uuids, ","));
}

void configure_nccl(WorkerSpec& spec, const Plan& plan, std::span<const TaskDevices> tasks,
                    const TrainSettings& train, int ranks_per_gpu) {
  const TaskDevices& task = tasks[spec.rank.task];
  // A run on one node is kept off the network. On several nodes these variables stay unset, because they
  // would override the site's nccl.conf.
  if (spec.job.is_on_one_node) {
    spec.environment["NCCL_SOCKET_IFNAME"] = "lo";
    spec.environment["NCCL_NET"] = "Socket";  // NCCL tries only the network that a site names here.
    spec.default_environment = {{"NCCL_RAS_ENABLE", "0"}, {"NCCL_IB_DISABLE", "1"}};
  } else if (train.savings.shard_optimizer || train.savings.shard_weights) {
    // Across nodes, an all-gather whose buffers NCCL has registered can hang after a small collective.
    spec.default_environment["NCCL_GRAPH_REGISTER"] = "0";
  }
  if (train.sync_batch_norm) spec.default_environment["NCCL_LAUNCH_ORDER_IMPLICIT"] = "1";
  // An NVSwitch adds the ranks' values in whatever order they arrive.
  if (train.deterministic) spec.environment["NCCL_NVLS_ENABLE"] = "0";
  if (ranks_per_gpu == 1) return;
  // NCCL rejects two ranks on one GPU unless their host ids differ.
  const auto earlier_on_gpu =
      std::count_if(plan.ranks.begin(), plan.ranks.begin() + spec.rank.rank,
                    [&](const RankPlan& other) { return other.gpu->uuid == spec.rank.gpu->uuid; });
  spec.environment["NCCL_HOSTID"] = fmt::format("gputrain-{}-{}", task.node, earlier_on_gpu);
}

}  // namespace

int count_ranks_sharing_cores(const TaskDevices& task, const Plan& plan, std::span<const TaskDevices> tasks) {
  return static_cast<int>(std::ranges::count_if(
      plan.ranks, [&](const RankPlan& rank) { return tasks[rank.task].cpu_set_id == task.cpu_set_id; }));
}

std::vector<WorkerSpec> make_worker_specs(const Plan& plan, std::span<const TaskDevices> tasks,
                                          const Settings& all_settings, WorkerJob job) {
  const DeviceSettings& settings = all_settings.devices;
  job.batches = batches_of(plan);
  job.is_on_one_node = are_on_one_node(tasks);
  job.savings = all_settings.train.savings;
  std::vector<WorkerSpec> specs;
  for (const RankPlan& rank : plan.ranks) {
    const TaskDevices& task = tasks[rank.task];
    job.rank = rank.rank;
    job.host_memory_mib = task.host_memory_mib;
    job.scans = rank.rank == 0 || job.is_on_one_node ? known_scans() : KnownScans();
    // The attachment is large, and only the rank that saves the weights needs it.
    if (rank.rank > 0 || job.purpose != WorkerJob::train) job.data.schema.attachment = nullptr;
    job.threads = std::max(1, task.core_count / count_ranks_sharing_cores(task, plan, tasks));
    if (const auto& gpu = rank.gpu)
      job.gpu = {gpu->uuid, settings.bind_cpus ? gpu->numa_node : std::nullopt, gpu->free_mib,
                 rank_memory_limit_mib(settings, *gpu),
                 tensor_room_mib(settings, *gpu, gpu->free_mib.value_or(gpu->memory_mib))};
    specs.push_back({rank, job, {{"CUDA_VISIBLE_DEVICES", format_visible_devices(task, plan)}}});
    if (rank.gpu && plan.world_size > 1)
      configure_nccl(specs.back(), plan, tasks, all_settings.train, settings.ranks_per_gpu);
  }
  return specs;
}

}  // namespace gputrain
