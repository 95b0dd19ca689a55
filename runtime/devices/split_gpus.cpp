// Turns the GPUs that each task (a launcher process) selected into ranks. A GPU that several tasks selected
// is divided among them.
#include "runtime/devices/split_gpus.hpp"

#include <gputrain/errors.hpp>

#include <algorithm>
#include <set>

#include "runtime/devices/gpu_names.hpp"

namespace gputrain {
namespace {

using TaskList = std::vector<int>;
using Slots = std::vector<std::string>;  // One GPU UUID per rank; a GPU appears ranks_per_gpu times.

// Groups the GPUs by the set of tasks that selected them. The groups with the fewest tasks come first.
std::vector<std::pair<TaskList, Slots>> group_by_selecting_tasks(std::span<const TaskDevices> tasks,
                                                                 int ranks_per_gpu) {
  std::map<std::pair<std::string, std::string>, TaskList> selecting_tasks;
  for (int task = 0; task < std::ssize(tasks); ++task) {
    for (const Gpu& gpu : tasks[task].selection.gpus)
      selecting_tasks[{tasks[task].uuid_scope, gpu.uuid}].push_back(task);
  }
  std::map<TaskList, Slots> slots;
  for (int task = 0; task < std::ssize(tasks); ++task) {
    for (const Gpu& gpu : tasks[task].selection.gpus) {
      const TaskList& list = selecting_tasks[{tasks[task].uuid_scope, gpu.uuid}];
      if (list.front() == task) slots[list].insert(slots[list].end(), ranks_per_gpu, gpu.uuid);
    }
  }
  std::vector<std::pair<TaskList, Slots>> groups(slots.begin(), slots.end());
  std::ranges::stable_sort(groups, {}, [](const auto& group) { return group.first.size(); });
  return groups;
}

// Returns each task's slots. They are distributed evenly and in contiguous blocks, so that the order in which
// the GPUs were listed remains the rank order.
std::vector<Slots> distribute_slots(std::span<const TaskDevices> tasks, int ranks_per_gpu) {
  std::vector<Slots> task_slots(tasks.size());
  for (const auto& [selecting_tasks, slots] : group_by_selecting_tasks(tasks, ranks_per_gpu)) {
    std::map<int, std::size_t> quota;
    for (std::size_t i = 0; i < slots.size(); ++i)
      ++quota[*std::ranges::min_element(selecting_tasks, {},
                                        [&](int task) { return task_slots[task].size() + quota[task]; })];
    auto slot = slots.begin();
    for (const auto& [task, count] : quota) {
      for (std::size_t i = 0; i < count; ++i) task_slots[task].push_back(*slot++);
    }
  }
  return task_slots;
}

[[noreturn]] void throw_too_many_tasks(std::span<const TaskDevices> tasks, int task) {
  const TaskDevices& left_out = tasks[task];
  const std::int64_t gpus = std::ssize(left_out.selection.gpus);
  const std::int64_t sharers = std::ranges::count_if(tasks, [&](const TaskDevices& other) {
    return other.uuid_scope == left_out.uuid_scope &&
           std::ranges::count(other.selection.gpus, left_out.selection.gpus.front().uuid, &Gpu::uuid) > 0;
  });
  throw DeviceError(fmt::format(
      "{} on {} have {} between them, which leaves none for task {}\nstart no more tasks than GPUs, or let "
      "them "
      "share with --set devices.ranks_per_gpu={}, or give each a run of its own with --standalone",
      counted(sharers, "task"), printable(left_out.host), counted(gpus, "GPU"), task,
      std::max<std::int64_t>(2, (sharers + gpus - 1) / gpus)));
}

// Throws if cgroups hide one task's GPU from another task on the same node. NCCL would try peer-to-peer
// transfers between the two GPUs, and fail.
void check_peer_visibility(std::span<const TaskDevices> tasks, std::span<const RankPlan> ranks) {
  for (int task = 0; task < std::ssize(tasks); ++task) {
    const TaskDevices& devices = tasks[task];
    for (const RankPlan& rank : ranks) {
      const bool is_on_same_node = rank.task != task && tasks[rank.task].node == devices.node;
      if (!is_on_same_node || !devices.needs_peer_access ||
          std::ranges::count(devices.accessible_uuids, rank.gpu->uuid) > 0)
        continue;
      throw DeviceError(
          fmt::format("cgroups hide the GPU of task {} from task {} on {}, so NCCL could not connect them\n"
                      "start one task per node (--ntasks-per-node=1 --gpus-per-node=N), or give srun "
                      "--gres-flags=allow-task-sharing or --gpu-bind=none\n"
                      "NCCL_P2P_DISABLE=1 goes on without direct transfers, which is slower",
                      rank.task, task, printable(devices.host)));
    }
  }
}

}  // namespace

std::vector<RankPlan> split_gpus(std::span<const TaskDevices> tasks, int ranks_per_gpu) {
  const std::vector<Slots> task_slots = distribute_slots(tasks, ranks_per_gpu);
  const bool on_cpu = std::ranges::all_of(task_slots, &Slots::empty);
  std::vector<RankPlan> ranks;
  for (int task = 0; task < std::ssize(tasks); ++task) {
    const TaskDevices& devices = tasks[task];
    const auto add = [&](const std::optional<Gpu>& gpu, std::int64_t count) {
      for (int i = 0; i < count; ++i)
        ranks.push_back({static_cast<int>(ranks.size()), devices.host, 0, gpu, task});
    };
    if (on_cpu) {
      add(std::nullopt, devices.cpu_ranks);
      continue;
    }
    if (devices.selection.gpus.empty())
      throw DeviceError(
          fmt::format("task {} on {} would use the CPU, and others GPUs\ngive all of them GPUs, or all --cpu",
                      task, printable(devices.host)));
    if (task_slots[task].empty()) throw_too_many_tasks(tasks, task);
    for (const Gpu& gpu : devices.selection.gpus) add(gpu, std::ranges::count(task_slots[task], gpu.uuid));
  }
  if (on_cpu) return ranks;
  if (tasks.size() > 1 &&
      std::ranges::any_of(ranks, [](const RankPlan& rank) { return is_mig_slice(*rank.gpu); }))
    throw DeviceError(
        "a MIG slice can only train alone, since NCCL does not join slices\nstart one task, or pass "
        "--standalone");
  check_peer_visibility(tasks, ranks);
  return ranks;
}

std::vector<std::string> idle_allocation_warnings(std::span<const TaskDevices> tasks,
                                                  std::span<const RankPlan> ranks) {
  std::map<std::string, std::set<std::string>> used;  // GPU UUIDs by host.
  for (const RankPlan& rank : ranks) {
    std::set<std::string>& uuids = used[rank.host];
    if (rank.gpu) uuids.insert(rank.gpu->uuid);
  }
  std::vector<std::string> warnings;
  for (const auto& [host, uuids] : used) {
    const int granted = std::ranges::find(tasks, host, &TaskDevices::host)->granted_gpus.value_or(0);
    if (granted <= std::ssize(uuids)) continue;
    warnings.push_back(fmt::format(
        "Slurm granted {} on {}, and this run uses {}; the rest idle unless another program has them",
        counted(granted, "GPU"), printable(host), uuids.size()));
  }
  if (const int nodes = tasks.front().granted_nodes; nodes > std::ssize(used))
    warnings.push_back(
        fmt::format("Slurm granted {} nodes, and this run uses {}; `srun gputrain` starts it on all", nodes,
                    used.size()));
  return warnings;
}

}  // namespace gputrain
