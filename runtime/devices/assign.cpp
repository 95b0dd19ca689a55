#include "runtime/devices/assign.hpp"

#include <gputrain/errors.hpp>

#include <algorithm>
#include <numeric>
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
      "them share with --set devices.ranks_per_gpu={}, or give each a run of its own with --standalone",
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
      if (!is_on_same_node || !devices.needs_peer_access || devices.may_idle ||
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

// Returns the ranks in task order, with their batch sizes unset. A GPU that several tasks selected is divided
// among them. Throws DeviceError.
std::vector<RankPlan> split_gpus(std::span<const TaskDevices> tasks, int ranks_per_gpu) {
  const std::vector<Slots> task_slots = distribute_slots(tasks, ranks_per_gpu);
  const bool on_cpu = std::ranges::all_of(task_slots, &Slots::empty);
  std::vector<RankPlan> ranks;
  for (int task = 0; task < std::ssize(tasks); ++task) {
    const TaskDevices& devices = tasks[task];
    const auto add = [&](const std::optional<Gpu>& gpu, std::int64_t count) {
      for (int i = 0; i < count; ++i)
        ranks.push_back({static_cast<int>(ranks.size()), devices.host, 0, gpu, task, std::nullopt,
                         devices.host_memory_mib});
    };
    if (on_cpu) {
      add(std::nullopt, devices.cpu_ranks);
      continue;
    }
    if (devices.may_idle && task_slots[task].empty()) continue;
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

// Returns warnings about GPUs and nodes that Slurm allocated and the run leaves idle.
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

// Returns each rank's relative share of the batch. devices.shares may list one weight per rank or one per
// GPU.
std::vector<double> share_weights(const Settings& settings, const Plan& plan, std::size_t gpus,
                                  std::span<const double> measured) {
  const DeviceSettings& devices = settings.devices;
  const std::size_t ranks = plan.ranks.size();
  if (!devices.shares.empty() && devices.shares.size() != ranks && devices.shares.size() != gpus) {
    settings.refuse(
        "devices.shares",
        fmt::format("has {}, but the run has {}\ngive one for each, in rank order",
                    counted(std::ssize(devices.shares), "weight"), counted(plan.world_size, "rank")));
  }
  std::vector<double> weights(ranks, 1);
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    if (!devices.shares.empty()) weights[rank] = devices.shares[rank * devices.shares.size() / ranks];
    if (devices.measure_shares && plan.ranks[rank].gpu) weights[rank] = nominal_speed(*plan.ranks[rank].gpu);
    if (!measured.empty()) weights[rank] = measured[rank];
  }
  return weights;
}

// Divides `total` into integers in proportion to `weights`, none below `minimum`, by the largest remainder
// method.
std::vector<int> apportion(int total, std::span<const double> weights, int minimum) {
  const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
  std::vector<int> parts;
  std::vector<double> remainders;
  for (const double weight : weights) {
    const double exact = total * (weight / sum);
    parts.push_back(std::max(minimum, static_cast<int>(exact)));
    remainders.push_back(exact - parts.back());
  }
  for (std::int64_t missing = total - std::accumulate(parts.begin(), parts.end(), std::int64_t{0});
       missing != 0; missing += missing > 0 ? -1 : 1) {
    const auto index = missing > 0 ? std::ranges::max_element(remainders) - remainders.begin()
                                   : std::ranges::max_element(parts) - parts.begin();
    parts[index] += missing > 0 ? 1 : -1;
    remainders[index] -= 1;
  }
  return parts;
}

void divide_batch(const Settings& settings, std::span<const double> weights, Plan& plan) {
  const int passes = settings.train.accumulate;
  if (plan.batch_size / plan.world_size < passes) {
    settings.refuse(
        "train.batch_size",
        fmt::format("is {}, too few for {} with {} each\nuse fewer ranks, or raise it to {} or more{}",
                    plan.batch_size, counted(plan.world_size, "rank"), counted(passes, "pass"),
                    std::int64_t{plan.world_size} * passes, passes > 1 ? ", or lower train.accumulate" : ""));
  }
  // A measured share may be rounded up, so that batch norm gets the two samples per pass that it needs.
  const int minimum =
      settings.devices.measure_shares ? std::min(plan.batch_size / plan.world_size / passes, 2) * passes : 0;
  const std::vector<int> batches = apportion(plan.batch_size, weights, minimum);
  for (RankPlan& rank : plan.ranks) {
    rank.batch = batches[rank.rank];
    if (rank.batch >= passes) continue;
    settings.refuse("devices.shares",
                    fmt::format("leaves rank {} with {} for {}\nraise its share or train.batch_size",
                                rank.rank, counted(rank.batch, "sample"), counted(passes, "pass")));
  }
}

void check_memory_limit(const Settings& settings, const Gpu& gpu, std::vector<std::string>& warnings) {
  const std::optional<std::int64_t> limit = rank_memory_limit_mib(settings.devices, gpu);
  if (limit && *limit <= rank_overhead_mib) {
    settings.refuse("devices.memory_limit",
                    fmt::format("leaves a rank {} MiB on {}, and {} are set aside for CUDA itself\nraise it",
                                *limit, label(gpu), rank_overhead_mib));
  }
  if (limit && *limit * settings.devices.ranks_per_gpu > gpu.memory_mib) {
    warnings.push_back(
        fmt::format("devices.memory_limit is more than the {} MiB of {}", gpu.memory_mib, label(gpu)));
  }
}

void add_warnings(const DeviceSettings& settings, const std::vector<Gpu>& gpus,
                  std::vector<std::string>& warnings) {
  const auto differs = [&](const Gpu& gpu) { return gpu.name != gpus.front().name; };
  if (const auto other = std::ranges::find_if(gpus, differs);
      other != gpus.end() && settings.shares.empty() && !settings.measure_shares) {
    warnings.push_back(fmt::format(
        "{} and {} differ but get equal shares, so the slower sets the pace; try --set devices.shares=auto",
        label(gpus.front()), label(*other)));
  }
  for (const Gpu& gpu : gpus) {
    if (gpu.display) warnings.push_back(label(gpu) + " drives a display, which will lag while it trains");
    if (const auto use = find_use(gpu))
      warnings.push_back(fmt::format("{} is {}; they will share its time and memory", label(gpu), *use));
    // An idle GPU lowers its PCIe generation to save power, so only the width is meaningful before training.
    if (gpu.pcie.width > 0 && gpu.pcie.width <= 4) {
      warnings.push_back(
          fmt::format("{} has a PCIe link of x{}, as on a riser or in an external enclosure, which slows the "
                      "start and all-reduce",
                      label(gpu), gpu.pcie.width));
    }
  }
  if (!gpus.empty() && settings.ranks_per_gpu > 1)
    warnings.emplace_back(
        "ranks that share a GPU talk through sockets: this rehearses a run, and is slower than one rank");
}

void append_unique(const std::vector<std::string>& more, std::vector<std::string>& warnings) {
  for (const std::string& warning : more) {
    if (std::ranges::count(warnings, warning) == 0) warnings.push_back(warning);
  }
}

// Lists the GPUs that no rank uses. A GPU that one task did not select may be in use by another task.
void add_unused_gpus(std::span<const TaskDevices> tasks, Plan& plan) {
  std::set<std::pair<std::string, int>> accounted_for;
  for (const RankPlan& rank : plan.ranks) {
    if (rank.gpu && tasks.size() > 1) accounted_for.emplace(rank.host, rank.gpu->index);
  }
  for (const TaskDevices& task : tasks) {
    for (const UnusedGpu& gpu : task.selection.unused) {
      if (tasks.size() == 1)
        plan.unused.push_back(gpu);
      else if (accounted_for.emplace(task.host, gpu.index).second)
        plan.unused.push_back({gpu.index, gpu.reason, task.host});
    }
  }
}

}  // namespace

std::optional<std::int64_t> rank_memory_limit_mib(const DeviceSettings& settings, const Gpu& gpu) {
  if (!settings.memory_limit_bytes && !settings.memory_limit_fraction) return std::nullopt;
  const double mib = settings.memory_limit_bytes
                         ? *settings.memory_limit_bytes / 0x1p20
                         : *settings.memory_limit_fraction * static_cast<double>(gpu.memory_mib);
  return static_cast<std::int64_t>(mib / settings.ranks_per_gpu);
}

std::int64_t tensor_room_mib(const DeviceSettings& settings, const Gpu& gpu, std::int64_t usable_mib) {
  const std::int64_t own = usable_mib / settings.ranks_per_gpu;
  return std::min(own, rank_memory_limit_mib(settings, gpu).value_or(own)) - rank_overhead_mib;
}

std::vector<int> batches_of(const Plan& plan) {
  std::vector<int> batches(plan.ranks.size());
  std::ranges::transform(plan.ranks, batches.begin(), &RankPlan::batch);
  return batches;
}

Plan assign_ranks(const Settings& settings, std::span<const TaskDevices> tasks,
                  std::span<const double> measured_speeds) {
  const DeviceSettings& devices = settings.devices;
  Plan plan{.batch_size = settings.train.batch_size, .ranks = split_gpus(tasks, devices.ranks_per_gpu)};
  plan.backend = plan.ranks.front().gpu ? "cuda" : "cpu";
  plan.world_size = static_cast<int>(plan.ranks.size());
  std::vector<Gpu> gpus;
  for (const RankPlan& rank : plan.ranks) {
    if (rank.gpu && std::ranges::count(gpus, rank.gpu->uuid, &Gpu::uuid) == 0) gpus.push_back(*rank.gpu);
  }
  add_unused_gpus(tasks, plan);
  divide_batch(settings, share_weights(settings, plan, gpus.size(), measured_speeds), plan);
  for (const TaskDevices& task : tasks) append_unique(task.selection.warnings, plan.warnings);
  append_unique(idle_allocation_warnings(tasks, plan.ranks), plan.warnings);
  add_warnings(devices, gpus, plan.warnings);
  for (const Gpu& gpu : gpus) check_memory_limit(settings, gpu, plan.warnings);
  if (devices.measure_shares && measured_speeds.empty() && plan.world_size > 1) {
    plan.warnings.emplace_back(
        "the batch shares are provisional: a run measures each rank's speed before it starts");
  }
  return plan;
}

}  // namespace gputrain
