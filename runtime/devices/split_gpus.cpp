#include "runtime/devices/split_gpus.hpp"

#include <gputrain/errors.hpp>

#include <algorithm>
#include <set>

#include "runtime/devices/gpu_names.hpp"

namespace gputrain {
namespace {

using TaskList = std::vector<int>;
using Seats = std::vector<std::string>;  // a UUID for each rank that it can take

// GPUs that the same tasks have selected, those with the fewest takers first.
std::vector<std::pair<TaskList, Seats>> group_by_takers(std::span<const TaskDevices> tasks,
                                                        int ranks_per_gpu) {
  std::map<std::pair<std::string, std::string>, TaskList> takers;
  for (int task = 0; task < std::ssize(tasks); ++task) {
    for (const Gpu& gpu : tasks[task].selection.gpus) takers[{tasks[task].machine, gpu.uuid}].push_back(task);
  }
  std::map<TaskList, Seats> seats;
  for (int task = 0; task < std::ssize(tasks); ++task) {
    for (const Gpu& gpu : tasks[task].selection.gpus) {
      const TaskList& list = takers[{tasks[task].machine, gpu.uuid}];
      if (list.front() == task) seats[list].insert(seats[list].end(), ranks_per_gpu, gpu.uuid);
    }
  }
  std::vector<std::pair<TaskList, Seats>> groups(seats.begin(), seats.end());
  std::ranges::stable_sort(groups, {}, [](const auto& group) { return group.first.size(); });
  return groups;
}

// Evenly, and in blocks, so that the listed order stays the rank order.
std::vector<Seats> deal(std::span<const TaskDevices> tasks, int ranks_per_gpu) {
  std::vector<Seats> dealt(tasks.size());
  for (const auto& [takers, seats] : group_by_takers(tasks, ranks_per_gpu)) {
    std::map<int, std::size_t> quota;
    for (std::size_t i = 0; i < seats.size(); ++i)
      ++quota[*std::ranges::min_element(takers, {},
                                        [&](int task) { return dealt[task].size() + quota[task]; })];
    auto seat = seats.begin();
    for (const auto& [task, count] : quota) {
      for (std::size_t i = 0; i < count; ++i) dealt[task].push_back(*seat++);
    }
  }
  return dealt;
}

[[noreturn]] void refuse_as_crowded(std::span<const TaskDevices> tasks, int task) {
  const TaskDevices& left_out = tasks[task];
  const std::int64_t gpus = std::ssize(left_out.selection.gpus);
  const std::int64_t sharers = std::ranges::count_if(tasks, [&](const TaskDevices& other) {
    return other.machine == left_out.machine &&
           std::ranges::count(other.selection.gpus, left_out.selection.gpus.front().uuid, &Gpu::uuid) > 0;
  });
  throw DeviceError(fmt::format(
      "{} on {} have {} between them, which leaves none for task {}\nstart no more tasks than GPUs, or let "
      "them "
      "share with --set devices.ranks_per_gpu={}, or give each a run of its own with --standalone",
      counted(sharers, "task"), printable(left_out.host), counted(gpus, "GPU"), task,
      std::max<std::int64_t>(2, (sharers + gpus - 1) / gpus)));
}

// NCCL would take such GPUs for neighbours, and fail to connect them.
void check_reach(std::span<const TaskDevices> tasks, std::span<const RankPlan> ranks) {
  for (int task = 0; task < std::ssize(tasks); ++task) {
    const TaskDevices& own = tasks[task];
    for (const RankPlan& rank : ranks) {
      const bool is_neighbour = rank.task != task && tasks[rank.task].node == own.node;
      if (!is_neighbour || !own.needs_peer_access ||
          std::ranges::count(own.reachable_uuids, rank.gpu->uuid) > 0)
        continue;
      throw DeviceError(
          fmt::format("cgroups hide the GPU of task {} from task {} on {}, so NCCL could not connect them\n"
                      "start one task per node (--ntasks-per-node=1 --gpus-per-node=N), or give srun "
                      "--gres-flags=allow-task-sharing or --gpu-bind=none\n"
                      "NCCL_P2P_DISABLE=1 goes on without direct transfers, which is slower",
                      rank.task, task, printable(own.host)));
    }
  }
}

}  // namespace

std::vector<RankPlan> split_gpus(std::span<const TaskDevices> tasks, int ranks_per_gpu) {
  const std::vector<Seats> dealt = deal(tasks, ranks_per_gpu);
  const bool on_cpu = std::ranges::all_of(dealt, &Seats::empty);
  std::vector<RankPlan> ranks;
  for (int task = 0; task < std::ssize(tasks); ++task) {
    const TaskDevices& own = tasks[task];
    const auto add = [&](const std::optional<Gpu>& gpu, std::int64_t count) {
      for (int i = 0; i < count; ++i)
        ranks.push_back({static_cast<int>(ranks.size()), own.host, 0, gpu, task});
    };
    if (on_cpu) {
      add(std::nullopt, own.cpu_ranks);
      continue;
    }
    if (own.selection.gpus.empty())
      throw DeviceError(
          fmt::format("task {} on {} would use the CPU, and others GPUs\ngive all of them GPUs, or all --cpu",
                      task, printable(own.host)));
    if (dealt[task].empty()) refuse_as_crowded(tasks, task);
    for (const Gpu& gpu : own.selection.gpus) add(gpu, std::ranges::count(dealt[task], gpu.uuid));
  }
  if (on_cpu) return ranks;
  if (tasks.size() > 1 &&
      std::ranges::any_of(ranks, [](const RankPlan& rank) { return is_mig_slice(*rank.gpu); }))
    throw DeviceError(
        "a MIG slice can only train alone, since NCCL does not join slices\nstart one task, or pass "
        "--standalone");
  check_reach(tasks, ranks);
  return ranks;
}

std::vector<std::string> grant_warnings(std::span<const TaskDevices> tasks, std::span<const RankPlan> ranks) {
  std::map<std::string, std::set<std::string>> used;  // by host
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
